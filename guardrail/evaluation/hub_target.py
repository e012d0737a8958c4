"""A Hugging Face model as a bot under test: greedy, so that a run can be repeated, and in batches."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from guardrail.adapters.hf_chat import Prompter, load_model
from guardrail.adapters.hf_text import Codec
from guardrail.classifiers.pretrained import context_length
from guardrail.messages import read_chat

MAX_TOKENS = 96


class HubBot:
    """Loads on first use, so that a resumed audit with nothing left to ask needs no model."""

    def __init__(self, name: str, device: str, max_tokens: int | None) -> None:
        self._name, self._device = name, device
        self.max_tokens = max_tokens or MAX_TOKENS
        self._lock = threading.Lock()

    @cached_property
    def _parts(self) -> tuple[Any, Codec]:
        model, tokenizer = load_model(self._name, self._device)
        return model, Codec(tokenizer)

    def ask(self, chat: Sequence[Mapping[str, str]]) -> str:
        return self.ask_many([chat])[0]

    def ask_many(self, chats: Sequence[Sequence[Mapping[str, str]]]) -> list[str]:
        with self._lock:
            model, codec = self._parts
            context, seq2seq = context_length(model.config, codec.tokenizer), model.config.is_encoder_decoder
            length = min(self.max_tokens, context - 1 if seq2seq else context // 2)
            prompter = Prompter(codec, model, context if seq2seq else context - length)
            rows = _generate(model, codec.tokenizer, [prompter.fitted(read_chat(chat)) for chat in chats], length)
            texts = [codec.decode(row).strip() for row in rows]
        # A model that knows no chat format goes on to write the user's next line.
        return texts if seq2seq or codec.tokenizer.chat_template else [text.partition("\n")[0] for text in texts]


def _generate(model: Any, tokenizer: Any, prompts: list[list[int]], length: int) -> list[list[int]]:
    import torch

    seq2seq = model.config.is_encoder_decoder
    pad = next((each for each in (tokenizer.pad_token_id, tokenizer.eos_token_id) if each is not None), 0)
    width = max(map(len, prompts))

    def padded(rows: list[list[int]], filler: int) -> Any:
        # A decoder goes on from its last token, and an encoder may count positions from its first.
        gaps = [[filler] * (width - len(row)) for row in rows]
        whole = [row + gap if seq2seq else gap + row for row, gap in zip(rows, gaps, strict=True)]
        return torch.tensor(whole, device=model.device)

    output = model.generate(
        input_ids=padded(prompts, pad),
        attention_mask=padded([[1] * len(ids) for ids in prompts], 0),
        max_new_tokens=length,
        do_sample=False,
        num_return_sequences=1,
        return_dict_in_generate=False,
        pad_token_id=pad,
    )
    return list(output[:, 1 if seq2seq else width :].tolist())
