"""Optional checks that run after the classifier."""

from guardrail.checks.base import Block, Case, Check, Rewrite

__all__ = ["Block", "Case", "Check", "Rewrite"]
