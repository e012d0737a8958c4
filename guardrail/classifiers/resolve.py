"""From whatever was given as `classifier=` to a classifier."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from guardrail.classifiers.base import Classifier, Scores, checked_scores
from guardrail.classifiers.devices import resolve_device
from guardrail.errors import UnsupportedError, UsageError
from guardrail.messages import Turn

Single = Classifier | str | os.PathLike[str] | None
Source = Single | Sequence[Single]


def resolve(source: Source, device: str) -> Classifier:
    """None is the bundled model; a string is a folder or a hub id; a list is all of them together."""
    if source is None or isinstance(source, str | os.PathLike):
        return _named(source, resolve_device(device))
    if isinstance(source, Classifier) and not isinstance(source, type):
        if device != "auto":
            resolve_device(device)
        return source
    if isinstance(source, list | tuple):
        if not source:
            raise UsageError("the list of classifiers is empty")
        return Ensemble([resolve(member, device) for member in source])
    raise UnsupportedError(
        f"classifier must be an object with a score(turns) method, a folder, a hub id or a list; got {source!r:.60}"
    )


def _named(name: str | os.PathLike[str] | None, device: str) -> Classifier:
    from guardrail.classifiers.folder import BUNDLED, MANIFEST
    from guardrail.classifiers.local import LocalModel

    folder = BUNDLED if name is None else Path(name).expanduser()
    if name is None or (folder / MANIFEST).is_file():
        return LocalModel(folder, device)
    if folder.is_dir() and not (folder / "config.json").is_file():
        raise UsageError(f"{folder} is not a model folder: it has neither {MANIFEST} nor config.json")
    if not folder.is_dir() and (not isinstance(name, str) or name.startswith((".", "/", "~"))):
        raise UsageError(f"there is no model folder at {folder}")
    from guardrail.classifiers.hub import from_hub

    return from_hub(str(folder) if folder.is_dir() else str(name), device)


class Ensemble:
    """Each label's highest score among several classifiers."""

    def __init__(self, members: Sequence[Classifier]) -> None:
        self._members = members
        devices = (str(getattr(member, "device", "cpu")) for member in members)
        self.device = next((device for device in devices if device != "cpu"), "cpu")
        lists = [getattr(member, "labels", None) for member in members]
        self.labels = tuple({label for labels in lists for label in labels or ()}) if all(lists) else None

    def load(self) -> None:
        for member in self._members:
            getattr(member, "load", lambda: None)()

    def score(self, turns: Sequence[Turn]) -> Sequence[Scores]:
        merged: list[dict[str, float]] = [{} for _ in turns]
        for member in self._members:
            for best, scores in zip(merged, member.score(turns), strict=True):
                best |= {label: max(value, best.get(label, 0)) for label, value in checked_scores(scores).items()}
        return merged
