"""Scores for turns: from the cache, or from the classifier within a deadline."""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from hashlib import blake2b

from cachetools import LRUCache

from guardrail.classifiers.base import Classifier, Scores, checked_scores
from guardrail.classifiers.batching import Batcher, Job, Outcome, lane_of
from guardrail.classifiers.normalize import normalize
from guardrail.errors import CheckError
from guardrail.messages import Turn
from guardrail.steps import Call, Steps

CHARACTERS_A_DEADLINE = 5_000
"""The deadline grows by its own length for each so many characters."""
_CONTEXT_WEIGHT = 100
_CPU_BATCH = (128, 16_000)
_GPU_BATCH = (512, 128_000)


class Scorer:
    def __init__(self, classifier: Classifier, *, deadline: float, max_queue: int, cache_size: int) -> None:
        self.classifier = classifier
        self.on_batch: Callable[[int], object] | None = None
        """Is told the size of each batch."""
        self._deadline, self._max_queue, self._cache_size = deadline, max_queue, cache_size
        self._start()
        atexit.register(_close_at_exit, weakref.ref(self))

    def _start(self) -> None:
        limits = _CPU_BATCH if str(getattr(self.classifier, "device", "cpu")) == "cpu" else _GPU_BATCH
        load = getattr(self.classifier, "load", lambda: None)
        self.batcher = Batcher(load, self._classify, limits, self._max_queue)
        self._cache: LRUCache[bytes, Scores] = LRUCache(self._cache_size)
        self._lock = threading.Lock()
        self._process = os.getpid()

    def close(self) -> None:
        if self._process == os.getpid():
            self.batcher.close()

    def score(self, turns: Sequence[Turn], *, patient: bool = False, cached: bool = True) -> Steps[list[Outcome]]:
        """For each turn, its scores or the reason that there are none."""
        if self._process != os.getpid():
            self._start()  # a fork has copied the locks, perhaps held, but not the threads
        cached = cached and self._cache_size > 0
        keys: Sequence[bytes | int] = [_digest(turn) for turn in turns] if cached else range(len(turns))
        found: dict[bytes | int, Outcome] = {}
        if cached:
            with self._lock:
                found = {key: hit for key in keys if isinstance(key, bytes) and (hit := self._cache.get(key))}
        missing = {key: turn for key, turn in zip(keys, turns, strict=True) if key not in found}
        gave_up: Exception | None = None
        for group, size in self._groups(missing):
            outcomes: Sequence[Outcome] | None = None
            if gave_up is None:
                allowance = self._deadline * (1 + size / CHARACTERS_A_DEADLINE)
                job = partial(Job, [missing[key] for key in group], size, allowance, patient)
                outcomes = yield Call(partial(self._wait, job), partial(self._await, job))
            if outcomes is None:
                gave_up = gave_up or TimeoutError(f"the classifier missed its deadline of {allowance:.2f} s")
                outcomes = [gave_up] * len(group)
            found.update(zip(group, outcomes, strict=True))
            with self._lock:
                for key, outcome in zip(group, outcomes, strict=True):
                    if isinstance(key, bytes) and not isinstance(outcome, Exception):
                        self._cache[key] = outcome
        return [found[key] for key in keys]

    def _groups(self, turns: dict[bytes | int, Turn]) -> Iterator[tuple[list[bytes | int], int]]:
        """Keys in batches of like length. They are queued one at a time, so other callers get their turn."""
        sizes = {key: len(turn.text) + _CONTEXT_WEIGHT * len(turn.context) for key, turn in turns.items()}
        group: list[bytes | int] = []
        size = 0
        for key in sorted(turns, key=lambda key: (lane_of(turns[key]), sizes[key])):
            if group and (
                len(group) == self.batcher.most_turns
                or size + sizes[key] > self.batcher.most_characters
                or lane_of(turns[key]) != lane_of(turns[group[0]])
            ):
                yield group, size
                group, size = [], 0
            group.append(key)
            size += sizes[key]
        if group:
            yield group, size

    def _wait(self, make: Callable[[Callable[[], object]], Job]) -> Sequence[Outcome] | None:
        pending = threading.Lock()
        pending.acquire()
        job = make(pending.release)
        self.batcher.submit(job)
        try:
            while job.outcomes is None and (left := self.batcher.time_left(job)) > 0:
                pending.acquire(timeout=left)
            return job.outcomes
        finally:
            if job.outcomes is None:
                self.batcher.abandon(job)

    async def _await(self, make: Callable[[Callable[[], object]], Job]) -> Sequence[Outcome] | None:
        import asyncio

        loop, finished = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(finished.set)

        job = make(wake)
        self.batcher.submit(job)
        try:
            while job.outcomes is None and (left := self.batcher.time_left(job)) > 0:
                with suppress(TimeoutError):
                    async with asyncio.timeout(left):
                        await finished.wait()
            return job.outcomes
        finally:
            if job.outcomes is None:
                self.batcher.abandon(job)

    def _classify(self, turns: Sequence[Turn]) -> Sequence[Outcome]:
        if self.on_batch:
            self.on_batch(len(turns))
        return self._isolating([_normalized(turn) for turn in turns])

    def _isolating(self, turns: Sequence[Turn]) -> list[Outcome]:
        """Halve a batch that fails, so that one caller's text cannot fail the others' checks."""
        try:
            results = list(self.classifier.score(turns))
            if len(results) != len(turns):
                raise CheckError(f"the classifier gave {len(results)} results for {len(turns)} turns")
            return [checked_scores(scores) for scores in results]
        except Exception as error:
            if len(turns) == 1 or isinstance(error, OSError):  # a service that is down fails any text
                return [error] * len(turns)
        half = len(turns) // 2
        return self._isolating(turns[:half]) + self._isolating(turns[half:])


def _close_at_exit(reference: weakref.ref[Scorer]) -> None:
    if scorer := reference():
        scorer.close()


def _normalized(turn: Turn) -> Turn:
    return Turn(turn.role, normalize(turn.text), tuple(map(_normalized, turn.context)))


def _digest(turn: Turn) -> bytes:
    framed = "".join([f"{each.role}{len(each.text)}:{each.text}" for each in (turn, *turn.context)])
    return blake2b(framed.encode("utf-8", "surrogatepass"), digest_size=16).digest()
