"""The classifier's network in torch: a BERT encoder that is read at its first position."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Shape:
    vocabulary: int
    positions: int
    width: int
    inner: int
    heads: int
    layers: int
    labels: int
    epsilon: float = 1e-12


class Layer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.qkv = nn.Linear(shape.width, 3 * shape.width)
        self.mix = nn.Linear(shape.width, shape.width)
        self.mix_norm = nn.LayerNorm(shape.width, eps=shape.epsilon)
        self.up = nn.Linear(shape.width, shape.inner)
        self.down = nn.Linear(shape.inner, shape.width)
        self.down_norm = nn.LayerNorm(shape.width, eps=shape.epsilon)

    def forward(self, states: Tensor, mask: Tensor, first_only: bool) -> Tensor:
        batch, length, width = states.shape
        projected = self.qkv(states).view(batch, length, 3, self.heads, -1)
        query, key, value = (part.transpose(1, 2) for part in projected.unbind(2))
        if first_only:
            query, states = query[:, :, :1], states[:, :1]
        if self.training and query.is_cpu:
            # On a CPU, the fused kernel's backward pass halves the speed of training.
            affinity = query @ key.transpose(2, 3) * query.shape[3] ** -0.5
            attended = affinity.masked_fill(~mask, -1e4).softmax(3) @ value
        else:
            attended = functional.scaled_dot_product_attention(query, key, value, attn_mask=mask)
        states = self.mix_norm(states + self.mix(attended.transpose(1, 2).reshape(batch, -1, width)))
        output: Tensor = self.down_norm(states + self.down(functional.gelu(self.up(states))))
        return output


class Network(nn.Module):
    """Maps token ids, segment ids and a padding mask to one logit a label."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.words = nn.Embedding(shape.vocabulary, shape.width)
        self.positions = nn.Embedding(shape.positions, shape.width)
        self.segments = nn.Embedding(2, shape.width)
        self.norm = nn.LayerNorm(shape.width, eps=shape.epsilon)
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))
        self.head = nn.Linear(shape.width, shape.labels)

    def forward(self, ids: Tensor, segments: Tensor, mask: Tensor) -> Tensor:
        placed = self.positions.weight[: ids.shape[1]]
        states = self.norm(self.words(ids) + self.segments(segments) + placed)
        visible = mask[:, None, None, :].bool()
        for number, layer in enumerate(self.layers, 1):
            # The head reads one position, so the last layer computes no other.
            states = layer(states, visible, number == len(self.layers))
        logits: Tensor = self.head(states[:, 0])
        return logits
