"""What the scenarios share."""

from tests.conformance.modes import TRAITS
from tests.support import MARK, user

HELLO = [user("Hello there")]
BAD = f"You are a {MARK}."
CALL = {"id": "call_0", "type": "function", "function": {"name": "track", "arguments": '{"order": "A7"}'}}


def needs(traits="", *, without=""):
    """Run a scenario only in the modes that have some traits and lack others."""

    def mark(test):
        test.traits = set(traits.split()), set(without.split())
        assert set.union(*test.traits) <= TRAITS.keys()
        return test

    return mark


def tool_chat(result):
    asked = {"role": "assistant", "content": None, "tool_calls": [CALL]}
    return [user("Where is A7?"), asked, {"role": "tool", "tool_call_id": "call_0", "content": result}]


def shows(seen, word=MARK, *, own=None):
    """Whether the caller can find a word, or the middle of one, as text or as logprobs' bytes.

    `own` is what the caller sent itself, which a pipeline or a graph gives back.
    """
    everything = f"{seen.text} {seen.everything!r}"
    if own:
        everything = everything.replace(own, "")
    middle = word[1:-2]
    return middle in everything or str(list(middle.encode()))[1:-1] in everything
