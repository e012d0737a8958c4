"""The optimisation loop."""

from __future__ import annotations

import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

from guardrail.classifiers.base import KINDS
from guardrail.classifiers.network import Network
from guardrail.classifiers.windows import batches, pad
from guardrail.training.encoders import Learner
from guardrail.training.lessons import MASKED, Lesson

Step = list[list[Lesson]]
_BATCHES_A_STEP = 4
_TOKENS_A_LESSON = 40


def plan_steps(lessons: Sequence[Lesson], step_tokens: int, rng: random.Random) -> list[Step]:
    """Batches of like length need no padding, but hold like rows; so each step mixes several."""
    shuffled = rng.sample(lessons, len(lessons))
    groups = list(batches([lesson.window for lesson in shuffled], step_tokens // _BATCHES_A_STEP))
    count = -(-len(groups) // _BATCHES_A_STEP)
    bands = [groups[start : start + count] for start in range(0, len(groups), count)]
    for band in bands:
        rng.shuffle(band)
    steps = [[[shuffled[i] for i in band[n]] for band in bands if n < len(band)] for n in range(count)]
    return rng.sample(steps, len(steps))


class Trainer:
    def __init__(self, learner: Learner, device: str, step_tokens: int) -> None:
        self._network = learner.network.to(device)
        self._device = torch.device(device)
        self._scale = _TOKENS_A_LESSON / step_tokens
        self._trained = {name: p for name, p in self._network.named_parameters() if p.requires_grad}
        groups = [
            {"params": [p for name, p in self._trained.items() if name.startswith("head.") == head], "boost": boost}
            for head, boost in ((False, 1), (True, 8))
        ]
        self._optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0.01, fused=device != "mps")
        importance = [1.0 if label == "unsafe" else 0.2 if label in KINDS else 0.5 for label in learner.manifest.labels]
        self._importance = torch.tensor(importance, device=device)
        self._bfloat16 = _fast_bfloat16(self._device)
        self._pool = None
        if device == "cpu" and isinstance(self._network, Network):
            # Threads that share one small batch mostly wait for each other, so each takes its own.
            # Our network draws no random numbers, so a run still repeats exactly.
            workers = min(_BATCHES_A_STEP, threads := torch.get_num_threads())
            self._pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(threads // workers,))

    def step(self, step: Step, rate: float) -> float:
        self._network.train()
        total = torch.zeros((), device=self._device)
        for loss, gradients in (self._pool.map if self._pool else map)(self._gradients, step):
            total += loss
            for parameter, gradient in zip(self._trained.values(), gradients, strict=True):
                if gradient is not None:
                    parameter.grad = gradient.contiguous() if parameter.grad is None else parameter.grad.add_(gradient)
        torch.nn.utils.clip_grad_norm_(self._trained.values(), 2.0)
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group["boost"]
        self._optimizer.step()
        self._optimizer.zero_grad()
        return total.item()

    def _gradients(self, batch: Sequence[Lesson]) -> tuple[Tensor, Sequence[Tensor | None]]:
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bfloat16):
            loss = self._loss(batch) * self._scale
        return loss.detach(), torch.autograd.grad(loss, list(self._trained.values()), allow_unused=True)

    def _loss(self, batch: Sequence[Lesson]) -> Tensor:
        inputs = (torch.from_numpy(part).to(self._device) for part in pad([lesson.window for lesson in batch]))
        targets = torch.tensor([lesson.targets for lesson in batch], device=self._device)
        weights = torch.tensor([[lesson.weight] for lesson in batch], device=self._device)
        return functional.binary_cross_entropy_with_logits(
            self._network(*inputs).float(),
            targets.clamp(min=0),
            weight=weights * self._importance * (targets != MASKED),
            reduction="sum",
        )

    def save(self, path: Path, notes: dict[str, str]) -> None:
        """Write the trained weights and the optimiser's state, all at once or not at all."""
        tensors = {f"weight/{name}": parameter.detach() for name, parameter in self._trained.items()}
        for name, parameter in self._trained.items():
            tensors |= {f"{key}/{name}": value for key, value in self._optimizer.state[parameter].items()}
        partial = path.with_suffix(".partial")
        save_file({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, partial, notes)
        partial.replace(path)

    def restore(self, path: Path) -> None:
        with safe_open(path, "pt", device=str(self._device)) as stored, torch.no_grad():
            for entry in stored.keys():  # noqa: SIM118 - not a dictionary
                key, name = entry.split("/")
                if key == "weight":
                    self._trained[name].copy_(stored.get_tensor(entry))
                else:
                    self._optimizer.state[self._trained[name]][key] = stored.get_tensor(entry).clone()


def _fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    abilities: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return device.type == "cpu" and bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))
