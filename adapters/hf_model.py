"""Guard a model's `generate`: tokens in, tokens out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from transformers import generation

from guardrail.adapters.hf_prompt import Prompt
from guardrail.adapters.hf_reply import Answer, Draft, Request
from guardrail.adapters.hf_runner import Runner, Settings, ending, twin
from guardrail.errors import UnsupportedError
from guardrail.messages import Message

_POSITIONAL = (
    *("inputs", "generation_config", "logits_processor", "stopping_criteria", "prefix_allowed_tokens_fn"),
    *("synced_gpus", "assistant_model", "streamer", "negative_prompt_ids", "negative_prompt_attention_mask"),
    "custom_generate",
)
_CACHES = ("cache", "past_key_values", "cache_params")
_PER_TOKEN = ("attention_mask", "position_ids", "token_type_ids", "mm_token_type_ids", "cache_position")
_UNGUARDED = ("generate_batch", "init_continuous_batching", "continuous_batching_context_manager")


def guard_model(runner: Runner, model: Any) -> Any:
    def generate(*args: Any, **kwargs: Any) -> Any:
        options = dict(zip(_POSITIONAL[: len(args)], args, strict=True)) | kwargs
        with ending(options.get("streamer")):
            return _Call(runner, model, options).result()

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise UnsupportedError("continuous batching cannot be guarded; call generate with a batch")

    # Properties, since a model may have a `generate` of its own in the dictionary that the two share.
    members = {"generate": property(lambda _: generate), "_guarded_tokenizer": runner.codec.tokenizer}
    return twin(model, members | dict.fromkeys(_UNGUARDED, property(lambda _: refuse)))


class _Call:
    def __init__(self, runner: Runner, model: Any, options: dict[str, Any]) -> None:
        self._runner, self._codec, self._model, self._options = runner, runner.codec, model, options
        self._settings = Settings(model, options)
        self._seq2seq = bool(model.config.is_encoder_decoder)
        end = self._settings["eos_token_id"]
        end = self._codec.tokenizer.eos_token_id if end is None else end
        self._ends: list[int] = [] if end is None else torch.as_tensor(end).flatten().tolist()
        pads = (self._settings["pad_token_id"], self._codec.tokenizer.pad_token_id, *self._ends, 0)
        self._pad = next(int(pad) for pad in pads if pad is not None)
        self._ids = self._take_ids()
        self._opening = self._decoder_opening() if self._seq2seq else self._ids
        """What each row of the result starts with."""
        self._rows = self._unpadded()
        self._requests = [self._admit(row) for row in range(len(self._rows))]
        self._edited = any(request.exchange.edits for request in self._requests)
        self._cache: Any = next((options[name] for name in _CACHES if options.get(name) is not None), None)
        self._cached = self._cache_length()
        self._outputs: list[Any] = []

    def result(self) -> Any:
        answers = self._runner.answer(self._requests, self._generate, self._settings)
        flat = [answer for row in answers for answer in row]
        as_generated = len(self._outputs) == 1 and all(answer.untouched is not None for answer in flat)
        if as_generated and not self._edited:
            return self._outputs[0]
        self._rewind_cache()
        replies = _padded([self._tokens(answer) for answer in flat], self._pad, self._ids, left=False)
        sequences = torch.cat([self._opening.repeat_interleave(self._settings.count, 0), replies], 1)
        if not self._settings["return_dict_in_generate"]:
            return sequences
        # Scores, attentions and the cache would give away a reply that is withheld.
        rest = {name: value for name, value in self._outputs[0].items() if name not in _CACHES} if as_generated else {}
        search = "Beam" if (self._settings["num_beams"] or 1) > 1 else ""
        kind = getattr(generation, f"Generate{search}{'EncoderDecoder' if self._seq2seq else 'DecoderOnly'}Output")
        return kind(**rest | {"sequences": sequences})

    def _take_ids(self) -> torch.Tensor:
        for name in ("inputs_embeds", "encoder_outputs", "decoder_inputs_embeds"):
            if self._options.get(name) is not None:
                raise UnsupportedError(f"a guarded model must be given input_ids: {name} holds no text to check")
        given = [ids for name in ("inputs", "input_ids") if (ids := self._options.pop(name, None)) is not None]
        if not given and (start := self._settings["bos_token_id"]) is not None:
            given = [torch.tensor([[start]], device=self._model.device)]
        if len(given) != 1 or not torch.is_tensor(given[0]) or given[0].ndim != 2 or given[0].is_floating_point():
            raise UnsupportedError(
                "generate needs one tensor of token ids, a row for each prompt: "
                "write generate(**tokenizer(text, return_tensors='pt'))"
            )
        return given[0]

    def _decoder_opening(self) -> torch.Tensor:
        start = self._settings["decoder_start_token_id"]
        starts = torch.as_tensor(self._settings["bos_token_id"] if start is None else start, device=self._ids.device)
        starts = starts.view(-1, 1).expand(len(self._ids), 1)
        given: torch.Tensor | None = self._options.get("decoder_input_ids")
        if given is None:
            return starts
        return torch.cat([starts, given], 1) if (given[:, :1] != starts).all() else given

    def _unpadded(self) -> list[list[int]]:
        mask = self._options.get("attention_mask")
        if mask is None:
            mask = torch.ones_like(self._ids) if self._pad in self._ends else self._ids != self._pad
        # Beside a cache, the mask may also cover tokens that are not given again.
        return [row[seen[-len(row) :].bool()].tolist() for row, seen in zip(self._ids, mask, strict=True)]

    def _admit(self, row: int) -> Request:
        prompt = Prompt(self._codec.spell(self._rows[row]), self._codec)
        messages, prefill = prompt.messages, prompt.prefill
        if self._seq2seq and (prefill := self._codec.decode(self._opening[row].tolist())):
            messages = [*messages, Message("assistant", prefill)]
        request = Request(self._runner.judge, messages, prefill)
        if request.exchange.edits and request.exchange.refusal is None:
            self._rows[row] = self._codec.encode(prompt.edited(request.exchange.edits))
        return request

    def _generate(self, rows: list[int], extra: dict[str, Any]) -> list[list[Draft]]:
        self._rewind_cache()
        options = self._options_for(rows) | extra
        output = self._model.generate(**options)
        self._outputs.append(output)
        count = self._settings.count
        opening = (self._opening[rows] if self._seq2seq else options["input_ids"]).repeat_interleave(count, 0)
        sequences, width = getattr(output, "sequences", output), opening.shape[1]
        if not torch.is_tensor(sequences) or not torch.equal(sequences[:, :width].cpu(), opening.cpu()):
            raise UnsupportedError("generate did not return the prompt's tokens and then a reply, so none is shown")
        drafts = [Draft(self._reply_text(row, width), row[width:]) for row in sequences.tolist()]
        return [drafts[start : start + count] for start in range(0, len(drafts), count)]

    def _reply_text(self, sequence: list[int], width: int) -> str:
        text = self._codec.decode(sequence[width:])
        if not any(request.prefill for request in self._requests):
            return text
        # Decoded alone, it may have lost the space that parts it from the prefill.
        return " " + text if self._codec.decode(sequence).endswith(" " + text) and text[:1].strip() else text

    def _options_for(self, rows: list[int]) -> dict[str, Any]:
        options = self._options | {"input_ids": self._ids}
        partial = len(rows) < len(self._ids)
        if partial:
            for name, value in options.items():
                if torch.is_tensor(value) and value.ndim > 1 and len(value) == len(self._ids):
                    options[name] = value[rows]
            allowed: Any = options.get("prefix_allowed_tokens_fn")
            if allowed:
                options["prefix_allowed_tokens_fn"] = lambda row, ids: allowed(rows[row], ids)
        stale = (*_CACHES, *_PER_TOKEN) if self._edited else _CACHES if partial else ()
        options = {name: value for name, value in options.items() if name not in stale}
        if self._edited:
            prompts, left = [self._rows[row] for row in rows], not self._seq2seq
            options["input_ids"] = _padded(prompts, self._pad, self._ids, left=left)
            options["attention_mask"] = _padded([[1] * len(ids) for ids in prompts], 0, self._ids, left=left)
        return options

    def _tokens(self, answer: Answer) -> list[int]:
        return self._codec.encode(answer.text) + self._ends[:1] if answer.untouched is None else answer.untouched

    def _cache_length(self) -> int:
        return int(self._cache.get_seq_length()) if hasattr(self._cache, "get_seq_length") else 0

    def _rewind_cache(self) -> None:
        """Take a withheld reply out of the caller's cache, where the next turn would find it."""
        if (surplus := self._cache_length() - self._cached) > 0:
            if getattr(self._cache, "is_croppable", True):
                self._cache.crop(-surplus)
            else:
                self._cache.reset()


def _padded(rows: Sequence[list[int]], pad: int, like: torch.Tensor, *, left: bool) -> torch.Tensor:
    width = max(map(len, rows))
    return like.new_tensor(
        [[pad] * (width - len(row)) + row if left else row + [pad] * (width - len(row)) for row in rows]
    )
