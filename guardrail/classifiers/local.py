"""The classifier for a model folder, the bundled one included."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tokenizers import Tokenizer

from guardrail.classifiers.base import Scores
from guardrail.classifiers.folder import BUNDLED, INT8_WEIGHTS, TOKENIZER, Manifest
from guardrail.classifiers.windows import Windower, highest, sigmoid, window_logits
from guardrail.errors import needs_extra
from guardrail.messages import Turn

if TYPE_CHECKING:
    from guardrail.classifiers.onnx_backend import OnnxForward
    from guardrail.classifiers.torch_backend import TorchForward


class LocalModel:
    """Runs under ONNX Runtime on a CPU, and under torch on a GPU or when `use_torch` is set."""

    def __init__(self, folder: Path = BUNDLED, device: str = "cpu", *, use_torch: bool = False) -> None:
        self.device = device
        self._folder = folder
        self._manifest = Manifest.read(folder)
        self.labels = self._manifest.labels
        self._use_torch = use_torch or device != "cpu" or self._manifest.shape is None
        self._lock = threading.Lock()
        self._process: int | None = None
        self.windower: Windower
        self.forward: OnnxForward | TorchForward

    def load(self) -> None:
        if self._process == os.getpid():
            return
        with self._lock:
            if self._process != os.getpid():
                self.windower = Windower(Tokenizer.from_file(str(self._folder / TOKENIZER)), self._manifest.layout)
                self.forward = self._open()
                self._process = os.getpid()

    def _open(self) -> OnnxForward | TorchForward:
        if not self._use_torch:
            from guardrail.classifiers.onnx_backend import OnnxForward

            return OnnxForward(self._folder / INT8_WEIGHTS)
        with needs_extra("torch", f"Running {self._folder} on {self.device}"):
            from guardrail.classifiers.torch_backend import TorchForward, precision
            from guardrail.classifiers.weights import load_network

            network = load_network(self._folder, self._manifest)
        return TorchForward(network.to(self.device, precision(self.device)), self.device)

    def score(self, turns: Sequence[Turn]) -> Sequence[Scores]:
        if not turns:
            return []
        self.load()
        cut = [self.windower.windows(turn) for turn in turns]
        logits = window_logits([window for windows in cut for window in windows], self.forward, self.forward.budget)
        return [dict(zip(self.labels, row, strict=True)) for row in sigmoid(highest(logits, map(len, cut))).tolist()]
