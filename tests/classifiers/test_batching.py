import asyncio
import gc
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from guardrail import Guard, Policy
from guardrail.guard import judge_of
from tests.support import MARK, Recorder, Scoring


class Held(Recorder):
    """Waits for `release` whenever a batch has a text that starts with "hold"."""

    def __init__(self):
        super().__init__()
        self.entered, self.release = threading.Event(), threading.Event()

    def score(self, turns):
        if any(turn.text.startswith("hold") for turn in turns):
            self.entered.set()
            self.release.wait()
        return super().score(turns)


@pytest.fixture
def pool():
    with ThreadPoolExecutor(50) as pool:
        yield pool


@pytest.fixture
def held(pool):
    classifier = Held()
    yield classifier
    classifier.release.set()


def occupied(pool, held, text="hold", **fields):
    guard = Guard(Policy(**{"deadline": 60, **fields}), classifier=held)
    pool.submit(guard.check, text)
    assert held.entered.wait(60)
    return guard


def wait_for_queue(guard, depth):
    while judge_of(guard).scorer.batcher.depth < depth:
        time.sleep(0.005)


def test_waiting_callers_share_a_batch(pool, held):
    guard = occupied(pool, held)
    results = [pool.submit(guard.check, f"{n} {MARK * (n % 2)}") for n in range(20)]
    wait_for_queue(guard, 20)
    held.release.set()
    assert [each.result().flagged for each in results] == [bool(n % 2) for n in range(20)]
    assert [len(batch) for batch in held.batches] == [1, 20]


def test_overload_is_answered_at_once_but_check_many_waits(pool, held):
    guard = occupied(pool, held, max_queue=2)
    queued = [pool.submit(guard.check, text) for text in "ab"]
    wait_for_queue(guard, 2)
    assert "overloaded" in guard.check("c").error
    patient = pool.submit(guard.check_many, ["d"])
    wait_for_queue(guard, 3)
    held.release.set()
    assert not any(each.error for each in (*patient.result(), *(each.result() for each in queued)))


def test_a_huge_message_does_not_hold_up_short_ones(pool, held):
    assert occupied(pool, held, "hold " * 20_000).check("hello").error is None


def test_a_hung_batch_does_not_wedge_the_guard(held):
    guard = Guard(Policy(deadline=0.5), classifier=held)
    assert "deadline" in guard.check("hold").error
    assert guard.check("hello").error is None


def test_one_bad_text_fails_only_its_own_check():
    guard = Guard(classifier=Scoring(lambda turn: {"unsafe": 0 / int(turn.text)}))
    assert [bool(each.error) for each in guard.check_many(list("21034"))] == [False, False, True, False, False]


def test_the_event_loop_runs_while_a_check_waits_and_survives_a_cancel(held):
    guard = Guard(classifier=held)

    async def scenario():
        assert guard.check(MARK).flagged
        task = asyncio.create_task(guard.acheck("hold"))
        while not held.entered.is_set():
            await asyncio.sleep(0.005)
        task.cancel()
        await asyncio.wait([task])
        held.release.set()
        return task.cancelled(), (await guard.acheck("hello")).error

    assert asyncio.run(scenario()) == (True, None)


def test_the_model_loads_once_outside_the_deadline_and_batches_are_capped(pool):
    class Slow(Recorder):
        loads = 0

        def load(self):
            self.loads += 1
            time.sleep(1.3)

    slow = Slow()
    guard = Guard(Policy(deadline=1), classifier=slow)
    assert not any(each.error for each in pool.map(guard.check, map(str, range(50))))
    assert len(guard.check_many(map(str, range(8000)))) == 8000
    assert slow.loads == 1 and max(map(len, slow.batches)) <= 128


def test_memory_levels_off():
    guard = Guard(Policy(cache_size=1000), classifier=Scoring(lambda turn: {"unsafe": 0.0}))
    blocks = []
    for start in range(0, 100_000, 10_000):
        guard.check_many(f"chat {n}" for n in range(start, start + 10_000))
        if start in (10_000, 90_000):
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    assert blocks[1] - blocks[0] < 5000


def test_a_closed_guard_fails_closed(guard):
    guard.close()
    verdict = guard.check("hello")
    assert verdict.flagged and "closed" in verdict.error


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_forked_child_can_check_and_both_processes_exit():
    script = (
        "import os, sys, guardrail\n"
        "guard = guardrail.Guard(guardrail.Policy(on_error='raise'), device='cpu')\n"
        "guard.check('before')\n"
        "child = os.fork()\n"
        "guard.check('after')\n"
        "sys.exit(child and os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))"
    )
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0
