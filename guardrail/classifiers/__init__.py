"""Classifiers for `Guard(classifier=...)`."""

from importlib import import_module
from typing import TYPE_CHECKING

from guardrail.classifiers.base import Classifier
from guardrail.classifiers.wordlist import WordList

# `import guardrail` passes through here, and must not pay for back ends that it does not use.
_LAZY = {
    "HubClassifier": "hub",
    "LlamaGuard": "llama_guard",
    "ModerationEndpoint": "moderation",
    "Qwen3Guard": "qwen_guard",
    "Remote": "remote",
}

if TYPE_CHECKING:
    from guardrail.classifiers.hub import HubClassifier
    from guardrail.classifiers.llama_guard import LlamaGuard
    from guardrail.classifiers.moderation import ModerationEndpoint
    from guardrail.classifiers.qwen_guard import Qwen3Guard
    from guardrail.classifiers.remote import Remote
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


__all__ = ["Classifier", "HubClassifier", "LlamaGuard", "ModerationEndpoint", "Qwen3Guard", "Remote", "WordList"]
