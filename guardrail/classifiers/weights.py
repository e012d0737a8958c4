"""Build the torch network from a model folder."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from guardrail.classifiers.folder import ENCODER_CONFIG, FLOAT_WEIGHTS, INT8_WEIGHTS, Manifest
from guardrail.classifiers.network import Network, Shape


class PooledEncoder(nn.Module):
    """Any transformers encoder with a linear head, for architectures other than BERT's."""

    def __init__(self, encoder: nn.Module, width: int, labels: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = nn.Linear(width, labels)

    def forward(self, ids: Tensor, segments: Tensor, mask: Tensor) -> Tensor:
        logits: Tensor = self.head(self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state[:, 0])
        return logits


Model = Network | PooledEncoder


def load_network(folder: Path, manifest: Manifest) -> Model:
    """The folder's network in float32 on the CPU."""
    if manifest.shape is None:
        from safetensors.torch import load_model
        from transformers import AutoConfig, AutoModel

        config = AutoConfig.from_pretrained(folder / ENCODER_CONFIG)
        encoder = AutoModel.from_config(config, dtype=torch.float32)  # type: ignore[no-untyped-call]
        pooled = PooledEncoder(encoder, config.hidden_size, len(manifest.labels))
        load_model(pooled, folder / FLOAT_WEIGHTS)
        return pooled.eval()
    graph = onnx.load_model_from_string((folder / INT8_WEIGHTS).read_bytes()).graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    network = Network(Shape(**manifest.shape))  # type: ignore[arg-type]
    state = {}
    for name in network.state_dict():
        module = name.rpartition(".")[0]
        values = stored[name] if name in stored else stored[f"{module}.int8"] * stored[f"{module}.scale"]
        if name not in stored and f"{module}.smoothing" in stored:
            values = values.T * stored[f"{module}.smoothing"]
        state[name] = torch.from_numpy(np.array(values, np.float32))
    network.load_state_dict(state)
    return network.eval()
