"""Run a safety model that writes its verdict, with transformers and the checkpoint's own chat template."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from guardrail.classifiers.devices import resolve_device
from guardrail.classifiers.generative import Chat, Written, in_parts
from guardrail.classifiers.pretrained import context_length, load_tokenizer, opening
from guardrail.errors import CheckError, UsageError

_BATCH = 8
_PROBE = "GUARDRAILPROBE"


class LocalWriter:
    def __init__(self, model: str, device: str, tokens: int, words: tuple[str, str] | None) -> None:
        self.device, self._name, self._tokens = resolve_device(device), os.path.expanduser(model), tokens
        self._lock = threading.Lock()
        with opening(self._name) as transformers:
            self._tokenizer = load_tokenizer(transformers, self._name)
            self._parts = self._wants_parts()
            # Checkpoints are often bfloat16, which most CPUs only emulate.
            dtype = "float32" if self.device == "cpu" else "auto"
            self._model = transformers.AutoModelForCausalLM.from_pretrained(self._name, dtype=dtype).to(self.device)
        self._room = context_length(self._model.config, self._tokenizer) - tokens
        self._words = [self._encode(word)[0] for word in words or ()]

    def write(self, chats: Sequence[Chat]) -> Sequence[Written]:
        written: list[Written] = []
        for start in range(0, len(chats), _BATCH):
            with self._lock:  # a batch at a time, so that a long text lets short ones in between
                prompts = [self._encode(self._render(chat, self._parts)) for chat in chats[start : start + _BATCH]]
                written += self._generate(prompts)
        return written

    def _wants_parts(self) -> bool:
        """Given strings, the template of Llama Guard 3 1B leaves the text out, and the model then finds it safe."""
        for parts in (False, True):
            with suppress(Exception):  # a template can raise anything
                if _PROBE in self._render([{"role": "user", "content": _PROBE}], parts):
                    return parts
        raise UsageError(f"{self._name} has no chat template that puts a message into the prompt")

    def _render(self, chat: Chat, parts: bool) -> str:
        # No generation prompt: these templates already end in one.
        return str(self._tokenizer.apply_chat_template(in_parts(chat) if parts else chat, tokenize=False))

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, truncation=False, verbose=False))

    def _generate(self, prompts: Sequence[list[int]]) -> list[Written]:
        import torch

        if (width := max(map(len, prompts))) > self._room:
            raise CheckError(f"a prompt of {width} tokens is too long for {self._name}")
        padding = self._tokenizer.eos_token_id or 0
        ids = [[padding] * (width - len(prompt)) + prompt for prompt in prompts]
        mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
        output = self._model.generate(
            input_ids=torch.tensor(ids, device=self.device),
            attention_mask=torch.tensor(mask, device=self.device),
            max_new_tokens=self._tokens,
            do_sample=False,
            pad_token_id=padding,
            return_dict_in_generate=True,
            output_logits=bool(self._words),
        )
        return [
            Written(self._decode(answer), self._chance(answer, output.logits, row))
            for row, answer in enumerate(output.sequences[:, width:].tolist())
        ]

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=True))

    def _chance(self, answer: list[int], logits: Any, row: int) -> float | None:
        # Blank lines come before the verdict, so the first token's logits say nothing.
        at = next((at for at, index in enumerate(answer) if self._decode([index]).strip()), None)
        if at is None or answer[at] not in self._words:
            return None
        return float(logits[at][row, self._words].float().softmax(0)[1])
