"""Optional checks that run after the classifier."""

from guardrail.checks.base import Block, Case, Check, Rewrite
from guardrail.checks.consistent import Consistent
from guardrail.checks.grounded import Grounded
from guardrail.checks.links import Links
from guardrail.checks.personal_data import PersonalData
from guardrail.checks.repetition import Repetition
from guardrail.checks.safe_sources import SafeSources

__all__ = [
    "Block",
    "Case",
    "Check",
    "Consistent",
    "Grounded",
    "Links",
    "PersonalData",
    "Repetition",
    "Rewrite",
    "SafeSources",
]
