"""Open a model with transformers, with errors that a person can act on."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from guardrail.errors import GuardrailError, UsageError, needs_extra

_UNSTATED_CONTEXT = 2048
_NO_LIMIT = 10_000_000


@contextmanager
def opening(name: str) -> Iterator[Any]:
    """Give the transformers module to a block that loads from the hub id or the folder `name`."""
    with needs_extra("torch", f"The model {name}"):
        # transformers imports without torch, and would fail later with a message of its own.
        import torch  # noqa: F401
        import transformers
    try:
        yield transformers
    except GuardrailError:
        raise
    except Exception as error:  # the hub client, safetensors and each architecture raise their own kinds
        reason = " ".join(str(error).split())[:400]
        raise UsageError(f"cannot load the model {name}: {reason}") from error


def load_tokenizer(transformers: Any, name: str) -> Any:
    """Where its files are missing, transformers makes an empty tokenizer, to which all texts look alike."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    if not any(token.isalnum() for token in tokenizer.get_vocab()):
        raise UsageError(f"{name} lacks its tokenizer's files; save the tokenizer beside the model")
    return tokenizer


def context_length(config: Any, tokenizer: Any) -> int:
    """How many tokens a model can read. A tokenizer that does not know says 1e30."""
    stated = (getattr(config.get_text_config(), "max_position_embeddings", None), tokenizer.model_max_length)
    return min((int(limit) for limit in stated if limit and 0 < limit < _NO_LIMIT), default=_UNSTATED_CONTEXT)
