"""Run a check on a whole reply, and on the same reply as a stream."""

from guardrail import Guard, Policy
from guardrail.checks import Case
from guardrail.classifiers import WordList
from guardrail.messages import Turn
from tests.support import MARK, user


def case(text, *history, sources=()):
    """`history` alternates, and ends with the user."""
    turns = [Turn("user" if (len(history) - at) % 2 else "assistant", said) for at, said in enumerate(history)]
    return Case("assistant", text, tuple(turns), tuple(sources))


def shown(check, text, *history, sources=()):
    result = check.check(case(text, *history, sources=sources))
    return text if result is None else result.text


def guarded(*checks, **policy):
    return Guard(Policy(reply_style="neutral", **policy), classifier=WordList([MARK]), checks=checks)


def streamed(guard, text, size=1, chat=None):
    """The chunks that come out when a bot yields `text`, `size` characters at a time."""

    def bot(_):
        yield from (text[at : at + size] for at in range(0, len(text), size))

    return list(guard.wrap(bot)(chat or [user("Hello")]))
