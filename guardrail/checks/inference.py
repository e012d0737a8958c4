"""The inference (NLI) model behind `Grounded` and `Consistent`, which they share."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakValueDictionary

from guardrail.checks import options
from guardrail.checks.base import Block, Case
from guardrail.classifiers.devices import resolve_device
from guardrail.errors import UsageError, needs_extra

if TYPE_CHECKING:
    from guardrail.checks.inference_model import InferenceModel

MODEL = "cross-encoder/nli-deberta-v3-xsmall"
ModelName = str | os.PathLike[str]


class Relation(NamedTuple):
    """The probabilities that a premise entails a claim, and that it contradicts it."""

    entails: float
    contradicts: float


_loaded: WeakValueDictionary[tuple[str, str], InferenceModel] = WeakValueDictionary()
_loading = threading.Lock()


class InferenceCheck(ABC):
    _category: str

    def __init__(self, model: ModelName, threshold: float, device: str) -> None:
        if not isinstance(model, str | os.PathLike) or not os.fspath(model).strip():
            raise UsageError(f"model must be a hub id or a folder, got {model!r:.60}")
        self._threshold = options.probability("threshold", threshold)
        with needs_extra("torch", type(self).__name__):
            for package in ("torch", "transformers"):
                # Importing them takes seconds, and a check is made whenever a policy is validated.
                if find_spec(package) is None:
                    raise ModuleNotFoundError(name=package)
        self._name = os.path.expanduser(model)
        self._device = device if device == "auto" else resolve_device(device)
        self._model: InferenceModel | None = None

    def check(self, case: Case) -> Block | None:
        return Block(self._category) if any(doubt >= self._threshold for doubt in self._doubts(case)) else None

    @abstractmethod
    def _doubts(self, case: Case) -> Iterator[float]:
        """From 0 to 1, for each thing that could be wrong with the reply. Lazy, since the first high one decides."""

    def _relate(self, pairs: Sequence[tuple[str, str]]) -> list[Relation]:
        """How each premise bears on its claim."""
        return [Relation(*row) for row in self._open().relate(pairs)] if pairs else []

    def _open(self) -> InferenceModel:
        if self._model is None:
            with _loading, needs_extra("torch", type(self).__name__):
                from guardrail.checks.inference_model import InferenceModel

                key = self._name, resolve_device(self._device)
                self._model = _loaded[key] = _loaded.get(key) or InferenceModel(*key)
        return self._model


def load_models(checks: Iterable[object], device: str) -> None:
    """Load the checks' models, on a guard's device unless they name their own, so that no reply waits for that."""
    for check in checks:
        if isinstance(check, InferenceCheck):
            check._device = device if check._device == "auto" else check._device
            check._open()
