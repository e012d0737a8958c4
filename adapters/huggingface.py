"""Guard a Hugging Face text-generation pipeline, or a model with its tokenizer."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import transformers

from guardrail.adapters.hf_model import guard_model
from guardrail.adapters.hf_runner import Runner
from guardrail.adapters.hf_text import Codec, is_blenderbot
from guardrail.adapters.hf_words import BlockedWords
from guardrail.errors import UnsupportedError, UsageError
from guardrail.guard import Guard, judge_of


def wrap(
    guard: Guard, bot: Any, *, tokenizer: Any = None, block_words: Iterable[str] | None = None, **options: Any
) -> Any:
    if options:
        raise UnsupportedError(f"a Hugging Face bot takes tokenizer= and block_words=, got {', '.join(options)}")
    if callable(getattr(bot, "generate", None)) and getattr(bot, "main_input_name", "input_ids") == "input_ids":
        tokenizer = getattr(bot, "_guarded_tokenizer", None) if tokenizer is None else tokenizer
        return guard_model(_runner(guard, bot, tokenizer, block_words), bot)
    if isinstance(bot, transformers.TextGenerationPipeline):
        # Imported here, since transformers' pipelines take seconds to import.
        from guardrail.adapters.hf_pipeline import guard_pipeline

        return guard_pipeline(_runner(guard, bot.model, bot.tokenizer, block_words), bot)
    raise UnsupportedError(
        f"cannot guard a {type(bot).__name__}: expected a text-generation pipeline, or a model that generates from text"
    )


def _runner(guard: Guard, model: Any, tokenizer: Any, block_words: Iterable[str] | None) -> Runner:
    if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        tokenizer = getattr(tokenizer, "tokenizer", None)  # a processor's
    if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        raise UsageError("a model is guarded with its tokenizer: write guard.wrap(model, tokenizer=tokenizer)")
    judge, codec = judge_of(guard), Codec(tokenizer)
    blocked = None if block_words is None else BlockedWords(block_words, codec)
    if not judge.enforcing:
        return Runner(judge, codec, whole=False, blocked=None)
    return Runner(judge, codec, whole=is_blenderbot(model) or codec.hides_mark, blocked=blocked)
