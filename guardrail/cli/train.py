"""`guardrail train`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from guardrail.classifiers.devices import resolve_device
from guardrail.cli import common
from guardrail.errors import UsageError, needs_extra
from guardrail.evaluation.readers import read_rows


def command(
    sources: Annotated[
        list[Path], typer.Argument(help="Labelled files to fine-tune on, or one folder of data for the recipe.")
    ],
    out: Annotated[Path, typer.Option(help="The model folder to write.")],
    base: Annotated[Path | None, typer.Option(help="Fine-tuning: a model folder to start from.")] = None,
    epochs: Annotated[int, typer.Option(min=1, help="Fine-tuning: passes over your rows.")] = 4,
    replay: Annotated[int, typer.Option(min=0, help="Fine-tuning: other texts rehearsed in each pass.")] = 600,
    recipe: Annotated[Path | None, typer.Option(help="Recipe: a TOML file in place of the shipped one.")] = None,
    encoder: Annotated[str | None, typer.Option(help="Recipe: another hub encoder to start from.")] = None,
    scale: Annotated[float, typer.Option(min=1e-6, help="Recipe: multiply the rows of each round.")] = 1.0,
    seed: Annotated[int | None, typer.Option(help="By default the recipe's, or 0.")] = None,
    device: common.DeviceOption = "auto",
) -> None:
    """Fine-tune the bundled model on your own rows, or train a model from the start.

    Training from the start resumes from its last checkpoint when the command is run again.
    """
    # Batches come in hundreds of shapes, and oneDNN compiles a kernel for each one that its caches lack.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "16384")
    with needs_extra("torch", "Training"):
        from guardrail.classifiers.folder import BUNDLED
        from guardrail.training.finetune import fine_tune
        from guardrail.training.recipe import SHIPPED, Recipe
        from guardrail.training.run import WORK, train

    if out.exists() and not (out / WORK).is_dir() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} already exists and is not an empty folder; choose another --out")
    device = resolve_device(device)
    with common.progress() as report:
        if len(sources) == 1 and sources[0].is_dir():
            if base:
                raise UsageError("--base is for fine-tuning on files; a recipe starts from its --encoder")
            changes: dict[str, Any] = {} if seed is None else {"seed": seed}
            if encoder:
                changes |= {"encoder": encoder, "layers": None, "frozen_layers": 0, "offsets": {}}
            train(Recipe.from_file(recipe or SHIPPED, **changes).scaled(scale), sources[0], out, device, report)
        elif recipe or encoder or scale != 1:
            raise UsageError("--recipe, --encoder and --scale need one folder of data, not files to fine-tune on")
        else:
            rows = [row for source in sources for row in read_rows(source)]
            used = fine_tune(
                rows, base or BUNDLED, out, epochs=epochs, replay=replay, seed=seed or 0, device=device, report=report
            )
            common.say(f"Fine-tuned on {used} labelled rows of {len(rows)}.")
    common.say(f"Wrote {out}. Use it with Guard(classifier={str(out)!r}) or --classifier.")
