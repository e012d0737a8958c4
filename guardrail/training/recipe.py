"""A training recipe: which rows, how many, and at what rate."""

from __future__ import annotations

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

SHIPPED = Path(__file__).with_name("recipe.toml")


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Round(_Strict):
    share: float = Field(1.0, gt=0)
    """The multiple of the mix that is drawn."""
    rate: tuple[float, float]
    """The learning rate at the start and at the end."""
    mine: bool = False
    """Score the drawn rows first, and skip most of those that the model already gets right."""
    mix: dict[str, int] = {}
    """Changes to the recipe's mix, from this round on."""


class Recipe(_Strict):
    encoder: str
    layers: int | None = Field(None, gt=0)
    """Keep only this many of a BERT encoder's layers."""
    frozen_layers: int = Field(0, ge=0)
    seed: int = 0
    step_tokens: int = Field(2048, gt=0)
    mix: dict[str, int]
    """Rows drawn a round from each source: a file in the data folder, `written/NAME`, `stances` or `buried`."""
    rounds: list[Round] = Field(min_length=1)
    offsets: dict[str, float] = {}
    """Added to the labels' logits after training, so that 0.5 is the threshold chosen on dev data."""
