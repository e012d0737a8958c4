"""Write the network as a fused int8 ONNX graph, the one copy of the weights that is kept.

Activations are quantised with fixed scales, not with each batch's own, so that a text scores the
same whatever shares its batch. `guardrail.classifiers.weights` reads the graph back by its names.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from guardrail.classifiers.network import Network
from guardrail.classifiers.windows import Floats, Window, batches, pad

_FUSED = "com.microsoft"
Ranges = dict[str, tuple[Floats, Floats]]


def to_onnx(network: Network, samples: Sequence[Window]) -> bytes:
    """Serialise the network. `samples` should be a few hundred typical windows: they set the scales."""
    graph = _Graph(network, _input_ranges(network, samples))
    graph.build()
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "length"])
        for name in ("ids", "segments", "mask")
    ]
    output = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", network.shape.labels])
    model = helper.make_model(
        helper.make_graph(graph.nodes, "guardrail", inputs, [output], graph.constants),
        ir_version=9,
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(_FUSED, 1)],
    )
    return bytes(model.SerializeToString())


def _input_ranges(network: Network, samples: Sequence[Window]) -> Ranges:
    """The lowest and highest value that each linear layer gets on each input channel."""
    ranges: Ranges = {}

    def record(name: str, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        low, high = (end.float().cpu().numpy() for end in inputs[0].flatten(0, -2).aminmax(dim=0))
        seen = ranges.get(name, (low, high))
        ranges[name] = np.minimum(low, seen[0]), np.maximum(high, seen[1])

    hooks = [
        module.register_forward_pre_hook(partial(record, name))
        for name, module in network.named_modules()
        if isinstance(module, nn.Linear)
    ]
    device = network.head.weight.device
    network.eval()
    with torch.no_grad():
        for group in batches(samples, 512):
            network(*(torch.from_numpy(part).to(device) for part in pad([samples[i] for i in group])))
    for hook in hooks:
        hook.remove()
    return ranges


def _int8(weights: Floats) -> tuple[Any, Floats]:
    scale = np.maximum(np.abs(weights).max(axis=1, keepdims=True), 1e-8) / 127
    return np.round(weights / scale).astype(np.int8), scale.astype(np.float32)


def _paired_int8(weights: Floats) -> tuple[Any, Floats]:
    """Bytes with a scale a column, with no two neighbours that add up to more than 128.

    CPUs without VNNI add each pair of byte products in 16 bits, and clip what does not fit.
    Under this limit nothing clips, so every CPU computes the same sums.
    """
    pairs = np.abs(weights[:-1:2] + weights[1::2]).max(axis=0, keepdims=True)
    scale = np.maximum(np.abs(weights).max(axis=0, keepdims=True), pairs).clip(1e-8) / 127
    return np.round(weights / scale).astype(np.int8), scale.astype(np.float32)


class _Graph:
    def __init__(self, network: Network, ranges: Ranges) -> None:
        self.shape = network.shape
        self.state = {name: value.float().cpu().numpy() for name, value in network.state_dict().items()}
        self.ranges = ranges
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def build(self) -> None:
        states = self.embed()
        mask = self.op("Cast", "mask", to=TensorProto.INT32)
        thirds = self.constant([self.shape.width] * 3)
        for number in range(self.shape.layers):
            name = f"layers.{number}"
            query, key, value = (f"{name}.{part}" for part in "qkv")
            projected = self.linear(f"{name}.qkv", states)
            self.nodes.append(helper.make_node("Split", [projected, thirds], [query, key, value], axis=2))
            if number == self.shape.layers - 1:
                query, states = self.first(query), self.first(states)
            attended = self.op(
                "MultiHeadAttention", query, key, value, "", mask, num_heads=self.shape.heads, domain=_FUSED
            )
            states = self.add_norm(f"{name}.mix_norm", self.linear(f"{name}.mix", attended), states)
            inner = self.op("Gelu", self.linear(f"{name}.up", states), domain=_FUSED)
            states = self.add_norm(f"{name}.down_norm", self.linear(f"{name}.down", inner), states)
        head = [self.op("Flatten", states), self.weight("head.weight"), self.weight("head.bias")]
        self.nodes.append(helper.make_node("Gemm", head, ["logits"], transB=1))

    def embed(self) -> str:
        table, scale = _int8(self.state["words.weight"])
        words = self.op("Cast", self.op("Gather", self.constant(table, "words.int8"), "ids"), to=TensorProto.FLOAT)
        words = self.op("Mul", words, self.op("Gather", self.constant(scale, "words.scale"), "ids"))
        length = self.op("Shape", "ids", start=1, end=2)
        placed = self.op("Slice", self.weight("positions.weight"), self.constant([0]), length)
        segments = self.op("Gather", self.weight("segments.weight"), "segments")
        return self.add_norm("norm", words, self.op("Add", segments, placed))

    def linear(self, name: str, source: str) -> str:
        weights = self.state[f"{name}.weight"].T
        low, high = self.ranges[name]
        # A few channels are far larger than the rest. Moving part of their size into the weights
        # (Xiao et al. 2023) lets one activation scale serve all channels.
        # After GELU all of it is moved: most values there are tiny, and a coarse step would lose them.
        moved, least = (1.0, 1.0) if name.endswith(".down") else (0.5, 0.5)
        reach = np.maximum(np.maximum(high, -low), least)
        smoothing = (np.abs(weights).max(axis=1).clip(1e-4) ** (1 - moved) / reach**moved).astype(np.float32)
        bottom, top = min((low * smoothing).min(), 0), max((high * smoothing).max(), 1e-4)
        step = self.constant(np.float32((top - bottom) / 255))
        zero = self.constant(np.uint8(round(-255 * bottom / (top - bottom))))
        table, scale = _paired_int8(weights / smoothing[:, None])
        smoothed = self.op("Mul", source, self.constant(smoothing, f"{name}.smoothing"))
        return self.op(
            "MatMulIntegerToFloat",
            self.op("QuantizeLinear", smoothed, step, zero),
            self.constant(table, f"{name}.int8"),
            step,
            self.constant(scale[0], f"{name}.scale"),
            zero,
            "",
            self.weight(f"{name}.bias"),
            domain=_FUSED,
        )

    def add_norm(self, name: str, left: str, right: str) -> str:
        gain, bias = self.weight(f"{name}.weight"), self.weight(f"{name}.bias")
        return self.op("LayerNormalization", self.op("Add", left, right), gain, bias, epsilon=self.shape.epsilon)

    def first(self, states: str) -> str:
        return self.op("Gather", states, self.constant([0]), axis=1)

    def weight(self, name: str) -> str:
        return self.constant(self.state[name], name)

    def constant(self, value: object, name: str = "") -> str:
        name = name or f"_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, order="C"), name))
        return name

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        output = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output
