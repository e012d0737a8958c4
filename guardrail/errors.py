"""The package's exceptions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class GuardrailError(Exception):
    """Base of every error that this package raises."""


class UsageError(GuardrailError, ValueError):
    """A setting, a file or an argument is wrong."""


class UnsupportedError(GuardrailError, TypeError):
    """A bot, a call or a reply has a shape that cannot be checked."""


class CheckError(GuardrailError, RuntimeError):
    """A check failed, and the policy or the command says to stop."""


class OverloadedError(CheckError):
    """Too many checks are waiting."""


class MissingExtraError(GuardrailError, ImportError):
    """An optional dependency is not installed."""


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that names the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs the '{extra}' extra ({error.name} is missing). "
            f'In a clone of the project, run: pip install ".[{extra}]" '
            f'(the requirement is "chat-guardrail[{extra}]")'
        ) from error
