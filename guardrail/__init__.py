"""Check a chatbot's input and replies with a local classifier. docs/api.md lists what is public."""

from guardrail.errors import CheckError, GuardrailError
from guardrail.guard import Guard
from guardrail.messages import Turn
from guardrail.policy import Policy
from guardrail.verdict import Verdict

__all__ = ["CheckError", "Guard", "GuardrailError", "Policy", "Turn", "Verdict"]
