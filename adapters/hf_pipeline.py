"""Guard a text-generation pipeline: prompts or chats in, its own records out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import chain, islice
from types import GeneratorType
from typing import Any

from torch.utils.data import Dataset
from transformers.pipelines.pt_utils import PipelineIterator
from transformers.pipelines.text_generation import ReturnType

from guardrail.adapters.hf_model import guard_model
from guardrail.adapters.hf_prompt import Prompt
from guardrail.adapters.hf_reply import Answer, Draft, Request
from guardrail.adapters.hf_runner import Runner, Settings, ending, twin
from guardrail.errors import UnsupportedError
from guardrail.messages import arguments_text, read_chat, read_message, with_text

Records = list[dict[str, Any]]
_TEXT = "generated_text"
_READ_KEYS = ("role", "content", "tool_calls", "reasoning_content", "thinking")


def guard_pipeline(runner: Runner, pipe: Any) -> Any:
    model = guard_model(runner, pipe.model)
    unguarded_call = getattr(type(pipe), "_unguarded_call", type(pipe).__call__)

    def call(self: Any, text_inputs: Any, **kwargs: Any) -> Any:
        request = _Call(runner, pipe, kwargs)
        if request.form == ReturnType.TENSORS or runner.codec.hides_mark:
            # The records would not show all that was said, so the guarded model checks the tokens.
            return unguarded_call(self, text_inputs, **kwargs)
        return request.result(text_inputs)

    # `run_single`, `forward` and `get_iterator` go round `__call__`, but not round the model.
    return twin(pipe, {"__call__": call, "model": property(lambda _: model), "_unguarded_call": unguarded_call})


class _Call:
    def __init__(self, runner: Runner, pipe: Any, kwargs: dict[str, Any]) -> None:
        self._runner, self._pipe, self._kwargs = runner, pipe, kwargs
        # Any keyword, a streamer too, may also have been given when the pipeline was made.
        before, during, after = pipe._sanitize_parameters(**kwargs)
        self._before = pipe._preprocess_params | before
        self._settings = Settings(pipe.model, pipe._forward_params | during, _generation_defaults(pipe))
        self.form = (pipe._postprocess_params | after).get("return_type", ReturnType.FULL_TEXT)

    def result(self, inputs: Any) -> Any:
        if isinstance(inputs, GeneratorType):
            first = list(islice(inputs, 1))
            inputs = [*first, *inputs] if not first or isinstance(first[0], Mapping) else chain(first, inputs)
        if isinstance(inputs, chain | Dataset):
            size = self._kwargs.get("batch_size") or self._pipe._batch_size or 1
            return PipelineIterator(_Lazy(self, inputs, size), lambda records: records, {})  # type: ignore[no-untyped-call]
        if isinstance(inputs, list | tuple) and not (inputs and isinstance(inputs[0], Mapping)):
            return self.answer(list(inputs))
        return self.answer([inputs], single=True)[0]

    def answer(self, prompts: list[Any], *, single: bool = False) -> list[Records]:
        if self._settings["streamer"] is not None and len(prompts) > 1:
            return [self.answer([prompt], single=True)[0] for prompt in prompts]
        with ending(self._settings["streamer"]):
            items = [_Item(self._runner, prompt, self._before, self.form == ReturnType.FULL_TEXT) for prompt in prompts]

            def generate(rows: list[int], extra: dict[str, Any]) -> list[list[Draft]]:
                sent, options = [items[row].sent for row in rows], self._kwargs | extra
                results = [self._pipe(sent[0], **options)] if single else self._pipe(sent, **options)
                return [list(map(items[row].read, records)) for row, records in zip(rows, results, strict=True)]

            answers = self._runner.answer([item.request for item in items], generate, self._settings)
        return [list(map(item.write, each)) for item, each in zip(items, answers, strict=True)]


class _Lazy:
    """The results for a generator or a data set, made a batch at a time."""

    def __init__(self, call: _Call, inputs: Any, size: int) -> None:
        self._call, self._inputs, self._size = call, inputs, size

    def __len__(self) -> int:
        return len(self._inputs)

    def __iter__(self) -> Iterator[Records]:
        inputs: Any = self._inputs
        indexed = isinstance(inputs, Sized) and not isinstance(inputs, Iterable)
        prompts = (self._inputs[index] for index in range(len(inputs))) if indexed else iter(inputs)
        while batch := list(islice(prompts, self._size)):
            yield from self._call.answer(batch)


class _Item:
    """One prompt or chat, and the shape of its records."""

    def __init__(self, runner: Runner, given: Any, options: Mapping[str, Any], full: bool) -> None:
        self._given, self._full = getattr(given, "messages", given), full
        self._continued = False
        sources = [text for each in options.get("documents") or () for text in each.values() if isinstance(text, str)]
        self.sent: Any
        if isinstance(self._given, str):
            prompt = Prompt(self._given, runner.codec)
            self.request = Request(runner.judge, prompt.messages, prompt.prefill, sources)
            self.sent = prompt.edited(self.request.exchange.edits)
            return
        if not (messages := read_chat(self._given)):
            raise UnsupportedError("a chat needs at least one message")
        self._prefilled = messages[-1].role == "assistant"
        continued = options.get("continue_final_message")
        self._continued = self._prefilled if continued is None else bool(continued)
        prefill = messages[-1].text if self._continued and self._prefilled else ""
        self.request = Request(runner.judge, messages, prefill, sources)
        self.sent = self.request.exchange.forward(self._given)

    def read(self, record: Any) -> Draft:
        said = record.get(_TEXT) if isinstance(record, Mapping) else None
        if isinstance(said, str):
            return Draft(said.removeprefix(self.sent) if self._full and isinstance(self.sent, str) else said, record)
        if (
            not isinstance(said, list)
            or isinstance(self.sent, str)
            or len(said) + self._continued != len(self.sent) + 1
        ):
            raise UnsupportedError("the pipeline's result has no generated_text of a known shape, so it is not shown")
        message = read_message({"role": "assistant", "content": None} | said[-1])
        start = read_message(self.sent[-1]).text if self._continued else ""
        # A tokenizer's response template may put parts of the reply under keys of its own.
        others = arguments_text([value for key, value in said[-1].items() if key not in _READ_KEYS])
        return Draft(message.text.removeprefix(start), record, "\n".join(filter(None, [message.aside, others])))

    def write(self, answer: Answer) -> dict[str, Any]:
        """A record that starts with the caller's own prompt. One that is changed has no scores, which would tell."""
        record: dict[str, Any] | None = answer.untouched
        if record is not None and not self.request.exchange.edits:
            return record
        return {**(record or {}), _TEXT: self._text(answer)}

    def _text(self, answer: Answer) -> Any:
        if not self._full:
            return answer.text
        if isinstance(self._given, str):
            return self._given + answer.text
        *earlier, last = self._given
        if self._continued and not answer.canned:
            return [*earlier, with_text(last, read_message(last).text + answer.text)]
        message = {"role": "assistant", "content": answer.text}
        if answer.draft and answer.verdict and answer.verdict.reply is None:
            message = answer.draft.raw[_TEXT][-1]
            message = message if answer.text == answer.draft.text else with_text(message, answer.text)
        return [*earlier, message] if self._continued and self._prefilled else [*earlier, last, message]


def _generation_defaults(pipe: Any) -> dict[str, Any]:
    """Releases of transformers differ in where a pipeline keeps these."""
    return getattr(pipe, "_generate_kwargs", None) or {"generation_config": getattr(pipe, "generation_config", None)}
