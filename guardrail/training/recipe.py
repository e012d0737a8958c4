"""A training recipe: which rows, how many, and at what rate."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, field_validator, model_validator

from guardrail.classifiers.base import LABELS
from guardrail.settings import Settings, read_toml, unknown

FORMAT = 1
SHIPPED = Path(__file__).with_name("recipe.toml")


class Round(Settings):
    share: float = Field(default=1.0, gt=0)
    """The multiple of the mix that is drawn."""
    rate: tuple[NonNegativeFloat, NonNegativeFloat]
    """The learning rate at the start and at the end."""
    mine: bool | list[str] = False
    """Score the rows of all or of these sources first, and skip most that the model already gets right."""
    mix: dict[str, NonNegativeInt] = {}
    """Changes to the recipe's mix, from this round on."""

    def mines(self, source: str) -> bool:
        return self.mine if isinstance(self.mine, bool) else source in self.mine


class Recipe(Settings):
    encoder: str
    layers: int | None = Field(default=None, gt=0)
    """Keep only this many of a BERT encoder's layers."""
    frozen_layers: int = Field(default=0, ge=0)
    seed: int = 0
    step_tokens: int = Field(default=2048, gt=0)
    mix: dict[str, NonNegativeInt]
    """Rows drawn a round from each source: a file in the data folder, `written/NAME`, `stances` or `buried`.

    `NAME/safe` and `NAME/unsafe` are one side of a file, for changing its balance.
    """
    rounds: list[Round] = Field(min_length=1)
    offsets: dict[str, float] = {}
    """Added to the labels' logits after training, so that 0.5 is the threshold chosen on dev data."""

    @field_validator("offsets")
    @classmethod
    def _known_labels(cls, offsets: dict[str, float]) -> dict[str, float]:
        for label in offsets.keys() - set(LABELS):
            raise ValueError(unknown("label", label, LABELS))
        return offsets

    @model_validator(mode="after")
    def _known_sources(self) -> Self:
        for name in {name for stage in self.rounds if isinstance(stage.mine, list) for name in stage.mine}:
            if name not in self.sources:
                raise ValueError(unknown("source to mine", name, sorted(self.sources)))
        return self

    @property
    def sources(self) -> set[str]:
        return {*self.mix, *(name for stage in self.rounds for name in stage.mix)}

    @classmethod
    def from_file(cls, path: Path, **changes: Any) -> Self:
        return cls._from_fields(read_toml(path, FORMAT) | changes, path)

    def scaled(self, factor: float) -> Self:
        """The same recipe with `factor` times the rows in each round."""
        rounds = [stage.model_copy(update={"share": stage.share * factor}) for stage in self.rounds]
        return self.model_copy(update={"rounds": rounds})
