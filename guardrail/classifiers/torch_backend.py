"""Run a torch network: in half precision on a GPU, in float32 on a CPU."""

from __future__ import annotations

import numpy as np
import torch
from torch import nn

from guardrail.classifiers.windows import Floats, Ints


def precision(device: str) -> torch.dtype:
    return torch.float32 if device == "cpu" else torch.float16


class TorchForward:
    def __init__(self, network: nn.Module, device: str) -> None:
        self._network = network
        self._device = device
        self.budget = 1024 if device == "cpu" else 32768
        """Tokens a batch."""

    def __call__(self, ids: Ints, segments: Ints, mask: Ints) -> Floats:
        try:
            with torch.inference_mode():
                block = torch.from_numpy(np.stack([ids, segments, mask])).to(self._device)
                logits: Floats = self._network(*block).float().cpu().numpy()
                return logits
        except RuntimeError as error:
            # MPS raises a plain RuntimeError, so the type alone does not tell.
            if len(ids) == 1 or "out of memory" not in str(error):
                raise
        # Outside the handler, whose traceback keeps the failed batch's tensors alive.
        half = len(ids) // 2
        return np.concatenate([self(ids[part], segments[part], mask[part]) for part in np.s_[:half, half:]])
