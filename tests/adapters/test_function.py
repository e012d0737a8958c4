"""What is particular to functions. The conformance suite covers what all adapters share."""

import asyncio
import functools
import inspect

import pytest

from guardrail import GuardrailError
from tests.support import MARK


def test_a_wrapper_is_of_its_functions_kind(guard):
    def plain(text, loud=False):
        """Echo."""

    async def coroutine(text): ...

    def generator(text):
        yield text

    async def async_generator(text):
        yield text

    for function in (plain, coroutine, generator, async_generator):
        wrapped = guard.wrap(function)
        for describe in (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction):
            assert describe(wrapped) == describe(function)
        assert (inspect.signature(wrapped), wrapped.__doc__) == (inspect.signature(function), function.__doc__)


def test_methods_keywords_partials_and_callable_objects(guard):
    class Bot:
        @guard.wrap
        def answer(self, text, suffix=""):
            return text + suffix

        @guard.wrap()
        @classmethod
        def shared(cls, text):
            return text

        def __call__(self, text):
            return text

    assert Bot().answer(text="a", suffix="b") == "ab"
    joined = functools.partial(lambda first, text: first + text, "")
    for call in (Bot().answer, Bot.shared, guard.wrap(Bot()), guard.wrap(joined)):
        assert call("hello") == "hello"
        assert MARK not in call(MARK) + call(text=MARK)


def test_a_wrapper_can_be_wrapped_again(guard):
    assert guard.wrap(guard.wrap(lambda text: text.upper()))("hi") == "HI"
    assert MARK not in guard.wrap(guard.wrap(lambda text: MARK))("hi")


def test_a_lambda_that_returns_a_coroutine(guard):
    async def chat():
        wrapped = guard.wrap(lambda text: asyncio.sleep(0, text.replace("x", MARK)))
        return [await wrapped(text) for text in (MARK, "hello", "x", MARK)]

    replies = asyncio.run(chat())
    assert replies[1] == "hello" and MARK not in "".join(replies)


@pytest.mark.parametrize("result", [MARK.encode(), {"text": MARK}, None, iter([MARK.encode()]), iter([object()])])
def test_an_unknown_result_is_an_error_and_never_recorded_as_safe(guard, verdicts, result):
    with pytest.raises(GuardrailError, match=r"must (return|yield) text"):
        list(guard.wrap(lambda text: result)("hello"))
    assert [each.stage for each in verdicts] == ["input"]


def test_the_bots_own_exception_reaches_the_caller(guard):
    with pytest.raises(ZeroDivisionError):
        guard.wrap(lambda text: 1 / 0)("hello")


def test_blenderbots_mark_is_a_flag(guard):
    assert "Nice" not in guard.wrap(lambda text: "Nice. _POTENTIALLY_UNSAFE__")("hello")


@pytest.mark.parametrize("thing", [3, "a bot", dict])
def test_what_is_no_bot_is_refused(guard, thing):
    with pytest.raises(GuardrailError, match="cannot guard"):
        guard.wrap(thing)
