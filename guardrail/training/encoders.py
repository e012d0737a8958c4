"""A model in training: started from a hub encoder or a model folder, and saved as a model folder."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_model
from tokenizers import Tokenizer

from guardrail.classifiers import folder
from guardrail.classifiers.base import LABELS
from guardrail.classifiers.folder import Manifest
from guardrail.classifiers.network import Network, Shape
from guardrail.classifiers.onnx_backend import OnnxForward
from guardrail.classifiers.torch_backend import TorchForward
from guardrail.classifiers.weights import Model, PooledEncoder, load_network
from guardrail.classifiers.windows import Floats, Layout, Window, Windower, window_logits
from guardrail.errors import UsageError
from guardrail.training.export import to_onnx

_POSITIONS = 256
_PART = 2000
_BERT_NAMES = {
    "mix": "attention.output.dense",
    "mix_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "down_norm": "output.LayerNorm",
}


@dataclass
class Learner:
    network: Model
    windower: Windower
    manifest: Manifest

    @classmethod
    def from_hub(cls, name: str, layers: int | None) -> Learner:
        from transformers import AutoModel, AutoTokenizer

        try:
            tokenizer = AutoTokenizer.from_pretrained(name)
            encoder = AutoModel.from_pretrained(name, dtype=torch.float32)
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot load the encoder {name!r}: {error}") from error
        if tokenizer.cls_token_id is None or tokenizer.sep_token_id is None:
            raise UsageError(f"{name!r} is not a text encoder: its tokenizer has no start and separator tokens")
        user, bot = (tokenizer.encode(word, add_special_tokens=False)[-1] for word in ("user", "bot"))
        layout = Layout(tokenizer.cls_token_id, tokenizer.sep_token_id, user, bot)
        config = encoder.config
        network: Model
        if config.model_type == "bert" and config.hidden_act == "gelu":
            network = _from_bert(encoder, layers)
            shape = asdict(network.shape)
        else:
            network, shape = PooledEncoder(encoder, config.hidden_size, len(LABELS)), None
        with torch.no_grad():
            network.head.bias.fill_(-2.5)  # most labels are rare
        return cls(network, Windower(tokenizer.backend_tokenizer, layout), Manifest(name, LABELS, layout, shape))

    @classmethod
    def from_folder(cls, path: Path) -> Learner:
        manifest = Manifest.read(path)
        windower = Windower(Tokenizer.from_file(str(path / folder.TOKENIZER)), manifest.layout)
        return cls(load_network(path, manifest), windower, manifest)

    def freeze(self, layers: int) -> None:
        """Fix the word embeddings and, in a BERT network, everything below layer `layers`."""
        network: Any = self.network
        if isinstance(network, PooledEncoder):
            self.network.encoder.get_input_embeddings().requires_grad_(False)  # type: ignore[union-attr,operator]
            return
        network.words.requires_grad_(False)
        if layers:
            for module in (network.positions, network.segments, network.norm, network.layers[:layers]):
                module.requires_grad_(False)

    def logits(self, windows: Sequence[Window]) -> Floats:
        device = self.network.head.weight.device
        self.network.eval()
        if not isinstance(self.network, Network) or device.type != "cpu" or len(windows) <= _PART:
            forward = TorchForward(self.network, str(device))
            return window_logits(windows, forward, forward.budget)
        int8 = OnnxForward(to_onnx(self.network, _spread(windows, 200)), threads=1)
        parts = [windows[start : start + _PART] for start in range(0, len(windows), _PART)]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return np.concatenate(list(pool.map(lambda part: window_logits(part, int8, int8.budget), parts)))

    def save(self, path: Path, samples: Sequence[Window]) -> None:
        path.mkdir(parents=True, exist_ok=True)
        if isinstance(self.network, Network):
            (path / folder.INT8_WEIGHTS).write_bytes(to_onnx(self.network, _spread(samples, 600)))
        else:
            self.network.encoder.config.to_json_file(path / folder.ENCODER_CONFIG)  # type: ignore[union-attr,operator]
            save_model(self.network, str(path / folder.FLOAT_WEIGHTS))
        self.windower.tokenizer.save(str(path / folder.TOKENIZER), pretty=False)
        self.manifest.write(path)  # last, so that a folder with a manifest is whole


def _spread(windows: Sequence[Window], count: int) -> Sequence[Window]:
    return windows[:: max(1, len(windows) // count)]


def _from_bert(encoder: Any, layers: int | None) -> Network:
    config, source = encoder.config, encoder.state_dict()
    shape = Shape(
        vocabulary=config.vocab_size,
        positions=min(_POSITIONS, config.max_position_embeddings),
        width=config.hidden_size,
        inner=config.intermediate_size,
        heads=config.num_attention_heads,
        layers=min(layers or config.num_hidden_layers, config.num_hidden_layers),
        labels=len(LABELS),
        epsilon=config.layer_norm_eps,
    )
    network = Network(shape)
    state = network.state_dict() | {
        "words.weight": source["embeddings.word_embeddings.weight"],
        "positions.weight": source["embeddings.position_embeddings.weight"][: shape.positions],
        "segments.weight": source["embeddings.token_type_embeddings.weight"][[0, -1]],
    }
    for kind in ("weight", "bias"):
        state[f"norm.{kind}"] = source[f"embeddings.LayerNorm.{kind}"]
        for number in range(shape.layers):
            ours, theirs = f"layers.{number}", f"encoder.layer.{number}"
            parts = [source[f"{theirs}.attention.self.{part}.{kind}"] for part in ("query", "key", "value")]
            state[f"{ours}.qkv.{kind}"] = torch.cat(parts)
            state |= {f"{ours}.{new}.{kind}": source[f"{theirs}.{old}.{kind}"] for new, old in _BERT_NAMES.items()}
    network.load_state_dict(state)
    return network
