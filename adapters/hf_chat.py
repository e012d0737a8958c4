"""An unguarded chat bot made of a Hugging Face model, for the commands that need one. Cheap to import."""

from __future__ import annotations

import os
import queue
import threading
from bisect import bisect_left
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from typing import Any

from guardrail.adapters.hf_text import Codec, Pieces, StopWhen, is_blenderbot
from guardrail.classifiers.devices import resolve_device
from guardrail.classifiers.pretrained import context_length, load_tokenizer, opening
from guardrail.errors import UsageError
from guardrail.messages import Message, read_chat

DEMO_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_NEW_TOKENS = 200

ChatBot = Callable[[str | Sequence[Any]], Generator[str, None, None]]

# For models that name no way of decoding: small ones go round in circles when greedy.
_SAMPLING = {"do_sample": True, "temperature": 0.4, "top_p": 0.9, "repetition_penalty": 1.1}


def load_chat_bot(name: str = DEMO_MODEL, device: str = "auto", max_new_tokens: int = MAX_NEW_TOKENS) -> ChatBot:
    """Load a hub model or a folder as a generator function from messages to text. Closing a reply stops the model."""
    if max_new_tokens < 1:
        raise UsageError(f"max_new_tokens must be at least 1, got {max_new_tokens}")
    return chat_bot(*load_model(name, device), max_new_tokens)


def load_model(name: str, device: str = "auto") -> tuple[Any, Any]:
    """A model that generates text, on its device, and its tokenizer."""
    device, name = resolve_device(device), os.path.expanduser(name)
    with opening(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(name)
        kind = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
        # Checkpoints are often bfloat16, which most CPUs only emulate.
        model = kind.from_pretrained(name, dtype="float32" if device == "cpu" else "auto")
        tokenizer = load_tokenizer(transformers, name)
    return model.to(device), tokenizer


def chat_bot(model: Any, tokenizer: Any, max_new_tokens: int = MAX_NEW_TOKENS) -> ChatBot:
    """As `load_chat_bot`, for a model that is already loaded."""
    codec = Codec(tokenizer)
    context, seq2seq = context_length(model.config, tokenizer), model.config.is_encoder_decoder
    max_new_tokens = min(max_new_tokens, context - 1 if seq2seq else context // 2)
    prompter = Prompter(codec, model, context if seq2seq else context - max_new_tokens)
    beams = (model.generation_config.num_beams or 1) > 1
    options = {"max_new_tokens": max_new_tokens, **({} if beams or model.generation_config.do_sample else _SAMPLING)}
    if model.generation_config.pad_token_id is None:
        options["pad_token_id"] = tokenizer.eos_token_id

    def reply(messages: str | Sequence[Any]) -> Generator[str, None, None]:
        with closing(_generate(model, prompter.fitted(read_chat(messages)), options, beams)) as tokens:
            texts = _decoded(tokens, Pieces(codec, whole=beams or is_blenderbot(model)))
            yield from _trimmed(texts, one_line=not seq2seq and not tokenizer.chat_template)

    return reply


class Prompter:
    def __init__(self, codec: Codec, model: Any, room: int) -> None:
        self._codec, self._model, self._room = codec, model, room

    def fitted(self, messages: Sequence[Message]) -> list[int]:
        """The prompt's tokens. The oldest turns go first, then the start of the last one, then the system prompt."""
        turns = self._alternating([each for each in messages if each.role != "system"])
        if not turns:
            raise UsageError("there is no message for the model to answer")
        system = self._alternating([each for each in messages if each.role == "system"])
        if len(ids := self._ids(system + turns)) <= self._room:
            return ids
        starts = [at for at, turn in enumerate(turns) if turn.role == "user"]
        first = bisect_left(starts, True, key=lambda at: len(self._ids(system + turns[at:])) <= self._room)
        if first < len(starts):
            return self._ids(system + turns[starts[first] :])
        text = turns[starts[-1] if starts else -1].text
        head = system if len(self._ids([*system, Message("user", text[-200:])])) <= self._room else []

        def from_character(at: int) -> list[int]:
            return self._ids([*head, Message("user", text[at:])])

        cut = bisect_left(range(len(text)), True, key=lambda at: len(from_character(at)) <= self._room)
        return from_character(cut)[-self._room :]

    def _alternating(self, messages: Sequence[Message]) -> list[Message]:
        turns = []
        for role, group in groupby(messages, lambda each: "user" if each.role == "tool" else each.role):
            # A lone surrogate would crash the tokenizer, and a typed special token would forge a turn.
            text = "\n\n".join(each.text for each in group).encode("utf-8", "replace").decode()
            turns.append(Message(role, self._codec.plain(text)))
        return turns

    def _ids(self, turns: list[Message]) -> list[int]:
        tokenizer = self._codec.tokenizer
        if tokenizer.chat_template:
            return list(tokenizer.encode(self._templated(turns), add_special_tokens=False, verbose=False))
        if is_blenderbot(self._model):
            text = "  ".join(f" {turn.text}" if turn.role == "user" else turn.text for turn in turns)
        elif self._model.config.is_encoder_decoder and len(turns) == 1:
            text = turns[0].text
        else:
            text = "".join(f"{turn.role.title()}: {turn.text}\n" for turn in turns) + "Assistant:"
        return list(tokenizer.encode(text, verbose=False))

    def _templated(self, turns: list[Message]) -> str:
        from jinja2 import TemplateError

        chat = [{"role": turn.role, "content": turn.text} for turn in turns]
        try:
            return str(self._codec.tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True))
        except TemplateError as error:
            if turns[0].role == "user":
                raise UsageError(f"the model's chat template refuses this chat: {error}") from error
        # Some templates take neither a system prompt nor a greeting before the user's first turn.
        return self._templated(self._alternating([turns[0]._replace(role="user"), *turns[1:]]))


class _Tap:
    """A streamer that queues the reply's tokens."""

    def __init__(self) -> None:
        self.queue: queue.SimpleQueue[list[int] | BaseException | None] = queue.SimpleQueue()
        self._prompted = False

    def put(self, value: Any) -> None:
        if self._prompted:
            self.queue.put(value.flatten().tolist())
        self._prompted = True

    def end(self) -> None:
        """Left to the worker, since `generate` does not call this when it fails."""


def _generate(model: Any, ids: list[int], options: dict[str, Any], beams: bool) -> Generator[list[int], None, None]:
    import torch

    tap, stop = _Tap(), threading.Event()

    def work() -> None:
        try:
            prompt = torch.tensor([ids], device=model.device)
            output = model.generate(
                input_ids=prompt,
                attention_mask=torch.ones_like(prompt),
                streamer=None if beams else tap,
                stopping_criteria=[StopWhen(stop.is_set)],
                num_return_sequences=1,
                return_dict_in_generate=False,
                **options,
            )
            if beams:
                tap.queue.put(output[0, 1 if model.config.is_encoder_decoder else len(ids) :].tolist())
            tap.queue.put(None)
        except BaseException as error:
            tap.queue.put(error)

    worker = threading.Thread(target=work, name="guardrail-chat")
    worker.start()
    try:
        while (item := tap.queue.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        stop.set()
        if worker is not threading.current_thread():  # the garbage collector may close a reply from any thread
            worker.join()


def _decoded(tokens: Iterator[list[int]], pieces: Pieces) -> Iterator[str]:
    for ids in tokens:
        yield from (piece.text for piece in pieces.feed(ids))
    yield pieces.flush().text


def _trimmed(texts: Iterator[str], *, one_line: bool) -> Iterator[str]:
    """A model that knows no chat format would go on to write the user's next line, so it gets `one_line`."""
    begun = False
    for text in texts:
        text = text if begun else text.lstrip()
        text, ended, _ = text.partition("\n") if one_line else (text, "", "")
        if text:
            begun = True
            yield text
        if ended:
            return
