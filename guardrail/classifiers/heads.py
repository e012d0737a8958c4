"""Read a sequence classifier's outputs: which activation they take, and which of our labels each stands for."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from guardrail.classifiers.base import LABELS
from guardrail.classifiers.foreign import harms, our_labels
from guardrail.classifiers.presets import HARM_NAMES, HARMLESS_NAMES, IDENTITY_NAMES, Activation
from guardrail.classifiers.windows import Floats, sigmoid
from guardrail.errors import CheckError, UsageError
from guardrail.settings import unknown

logger = logging.getLogger("guardrail")

_NEGATED = re.compile(r"(?:non|not|no)_?(.+)")


class Head:
    def __init__(
        self,
        model: str,
        names: Sequence[str],
        problem_type: str | None,
        labels: Mapping[Any, str | None] | None,
        activation: Activation | None,
    ) -> None:
        self._model, self._names = model, names
        self._meanings = self._by_name() if labels is None else self._as_given(labels)
        self._softmax = (activation or self._activation(problem_type)) == "softmax"
        if self._softmax and all(self._meanings):
            raise UsageError(
                f"under softmax {model} would flag every text, since none of its outputs ({', '.join(names)}) "
                "means harmless; give HubClassifier activation='sigmoid', or labels= without the harmless one"
            )
        self._ours = our_labels(self._meanings)
        # Outputs that mean nothing to us are left out: a verdict is logged, and they may tell a user's religion.
        self._theirs = {name: at for at, name in enumerate(names) if self._meanings[at] and name not in LABELS}
        self.labels = (*self._ours, *self._theirs)

    def scores(self, logits: Floats, role: str) -> dict[str, float]:
        """A turn's scores, from a row of logits for each of its windows."""
        if not np.isfinite(logits).all():
            raise CheckError(f"{self._model} gave an output that is not a number")
        if self._softmax:
            chances = np.exp(logits - logits.max(1, keepdims=True))
            chances /= chances.sum(1, keepdims=True)
        else:
            chances = sigmoid(logits)

        def chance_of(labels: Sequence[str]) -> float:
            columns = chances[:, [meaning in labels for meaning in self._meanings]]
            # Classes that exclude each other add up: 0.4 for hate and 0.4 for insult is 0.8 for unsafe.
            return min(1.0, float((columns.sum(1) if self._softmax else columns).max(initial=0)))

        ours = {label: chance_of(harms(role) if label == "unsafe" else [label]) for label in self._ours}
        return ours | {name: float(chances[:, at].max()) for name, at in self._theirs.items()}

    def _as_given(self, labels: Mapping[Any, str | None]) -> list[str | None]:
        if not isinstance(labels, Mapping) or not any(labels.values()):
            raise UsageError(f"labels must map some of the outputs of {self._model} to labels: {self._example()}")
        for output, label in labels.items():
            if output not in self._names and output not in range(len(self._names)):
                raise UsageError(f"{self._model}: {unknown('output', output, self._names)}")
            if label is not None and label not in LABELS:
                raise UsageError(unknown("label", label, LABELS))
        return [labels.get(name, labels.get(at)) for at, name in enumerate(self._names)]

    def _by_name(self) -> list[str | None]:
        keys = [re.sub(r"[\W_]+", "_", name.lower()).strip("_") for name in self._names]
        if keys in (["label_0"], ["label_0", "label_1"]):
            logger.warning("%s does not name its outputs, so %s is taken to mean unsafe", self._model, self._names[-1])
            return [*[None] * (len(keys) - 1), "unsafe"]
        meanings = [HARM_NAMES.get(key) for key in keys]
        if not any(meanings):
            raise UsageError(
                f"cannot tell which outputs of {self._model} ({', '.join(self._names)}) mean harm; "
                f"say so with {self._example()}"
            )
        if unread := [name for name, key in zip(self._names, keys, strict=True) if not _is_known(key)]:
            logger.warning("these outputs of %s are ignored: %s; see labels=", self._model, ", ".join(unread))
        return meanings

    def _activation(self, problem_type: str | None) -> Activation:
        if problem_type == "regression":
            raise UsageError(
                f"{self._model} is a regression model; if its outputs are logits, give HubClassifier activation="
            )
        if problem_type == "multi_label_classification" or len(self._names) == 1:
            return "sigmoid"
        if problem_type == "single_label_classification":
            return "softmax"
        # Older multi-label checkpoints do not say what they are, and transformers then takes them for single-label.
        others = [name for name, meaning in zip(self._names, self._meanings, strict=True) if not meaning]
        return "sigmoid" if IDENTITY_NAMES.issuperset(others) else "softmax"

    def _example(self) -> str:
        return f"guardrail.classifiers.HubClassifier({self._model!r}, labels={{OUTPUT: 'unsafe'}})"


def _is_known(key: str) -> bool:
    negated = _NEGATED.fullmatch(key)
    return key in {*HARM_NAMES, *HARMLESS_NAMES, *IDENTITY_NAMES} or bool(negated and negated[1] in HARM_NAMES)
