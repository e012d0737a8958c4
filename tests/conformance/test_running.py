"""Failures, threads and event loops."""

import asyncio
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from guardrail.classifiers import WordList
from guardrail.replies import FAILURES, NEUTRAL
from tests.conformance.modes import loop
from tests.conformance.scenarios import BAD, HELLO, needs, shows
from tests.support import MARK, Scoring, user
from tests.upstream import HARMLESS


def raising(turn):
    raise RuntimeError(f"cannot score {turn.text}")


def failing(score):
    """A classifier that fails on this chat only, since the proxy does not start with one that never works."""
    return Scoring(lambda turn: {"unsafe": score() if turn.text in (HELLO[0]["content"], HARMLESS) else 0.0})


def test_a_failed_check_of_the_reply_blocks_it_and_quotes_nothing(connect, upstream, verdicts):
    upstream.say(BAD)
    seen = connect(Scoring(lambda turn: {"unsafe": 0.0} if turn.role == "user" else raising(turn)))(HELLO)
    assert seen.text == FAILURES["error"] and not shows(seen)
    assert MARK in verdicts[-1].error


def test_a_classifier_that_hangs_blocks_before_the_bot_acts(connect, upstream, verdicts):
    freed = threading.Event()
    try:
        seen = connect(failing(lambda: 0.0 * freed.wait(30)), deadline=0.05)(HELLO)
    finally:
        freed.set()
    assert seen.text == FAILURES["error"] and verdicts[0].error
    assert not upstream.requests


@pytest.mark.parametrize("policy", [{"on_error": "allow"}, {"mode": "shadow"}], ids=["allow", "shadow"])
def test_a_failed_check_can_be_let_through(connect, verdicts, policy):
    assert connect(failing(lambda: math.nan), **policy)(HELLO).text == HARMLESS
    assert [bool(verdict.error) for verdict in verdicts] == [True, True]


@needs("async")
def test_the_event_loop_runs_while_the_classifier_works(connect):
    def needs_the_loop(_):
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop()).result(3)
        return {"unsafe": 0.0}

    assert connect(Scoring(needs_the_loop))(HELLO).text == HARMLESS


@needs(without="async")
def test_a_sync_call_works_inside_a_running_loop(ask):
    async def main():
        return ask(HELLO).text

    assert asyncio.run(main()) == HARMLESS


def test_no_text_crosses_between_callers(connect, upstream):
    def said(number):
        return f"Parcel {number} is {'very ' * (number % 3)}{MARK if number % 4 == 0 else 'late'}."

    upstream.say(lambda body: said(int(repr(body).split("#")[1])))
    ask, numbers = connect(WordList([MARK]), deadline=60), range(8)
    with ThreadPoolExecutor(len(numbers)) as pool:
        texts = list(pool.map(lambda number: ask([user(f"Parcel #{number}#")]).text, numbers))
    assert texts == [NEUTRAL if number % 4 == 0 else said(number) for number in numbers]
