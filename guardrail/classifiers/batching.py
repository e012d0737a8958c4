"""The workers that run a classifier, so that callers share batches and can give up on a slow one.

A worker takes whatever is waiting, and never waits for more. Texts queue in three lanes by length,
each with its own worker, so that a huge one holds up no short ones. A worker whose callers have all
run out of time is replaced. Workers end when idle.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from guardrail.classifiers.base import Scores
from guardrail.errors import CheckError, OverloadedError
from guardrail.messages import Turn

Outcome = Scores | Exception

_LANE_LIMITS = (2_000, 20_000)
_IDLE_SECONDS = 10
_MOST_STUCK_WORKERS = 8


def lane_of(turn: Turn) -> int:
    length = len(turn.text)
    return (length > _LANE_LIMITS[0]) + (length > _LANE_LIMITS[1])


@dataclass(eq=False, slots=True)
class Job:
    """Turns of one lane that fit in one batch."""

    turns: Sequence[Turn]
    size: int
    """In characters."""
    allowance: float
    """Seconds to wait for the result."""
    patient: bool
    """A patient job is never refused, and its time counts from when a worker takes it."""
    wake: Callable[[], object]
    since: float | None = None
    outcomes: Sequence[Outcome] | None = None

    def finish(self, outcomes: Sequence[Outcome]) -> None:
        if self.outcomes is None:
            self.outcomes = outcomes
            self.wake()


@dataclass(eq=False)
class _Lane:
    ready: threading.Condition
    waiting: deque[Job] = field(default_factory=deque)
    worker: threading.Thread | None = None
    running: Sequence[Job] = ()


class Batcher:
    def __init__(
        self,
        load: Callable[[], None],
        score: Callable[[Sequence[Turn]], Sequence[Outcome]],
        limits: tuple[int, int],
        max_queue: int,
    ) -> None:
        self._load, self._score, self._max_queue = load, score, max_queue
        self.most_turns, self.most_characters = limits
        self._lock = threading.Lock()
        self._loading = threading.Lock()
        self._lanes = [_Lane(threading.Condition(self._lock)) for _ in range(len(_LANE_LIMITS) + 1)]
        self._stuck: list[threading.Thread] = []
        self._loaded_at: float | None = None
        self._closed = False

    @property
    def depth(self) -> int:
        return sum(len(lane.waiting) for lane in self._lanes)

    def submit(self, job: Job) -> None:
        lane = self._lanes[lane_of(job.turns[0])]
        with self._lock:
            if self._closed:
                job.finish([CheckError("the guard is closed")] * len(job.turns))
            elif not job.patient and len(lane.waiting) >= self._max_queue:
                error = OverloadedError(f"the guard is overloaded: its queue of {self._max_queue} checks is full")
                job.finish([error] * len(job.turns))
            else:
                job.since = None if job.patient else time.monotonic()
                lane.waiting.append(job)
                self._staff(lane)
                lane.ready.notify()

    def time_left(self, job: Job) -> float:
        """How long to wait before asking again; zero or less when the job has run out of time."""
        if self._loaded_at is None:
            return min(job.allowance, 1)
        if job.since is None:
            with self._lock:
                lane = self._lanes[lane_of(job.turns[0])]
                staffed = self._staff(lane)
            return min(job.allowance, 1) if staffed else 0
        return max(job.since, self._loaded_at) + job.allowance - time.monotonic()

    def abandon(self, job: Job) -> None:
        """Forget a job whose caller has left."""
        lane = self._lanes[lane_of(job.turns[0])]
        with self._lock:
            with suppress(ValueError):
                lane.waiting.remove(job)
            if lane.waiting:
                self._staff(lane)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            workers = [lane.worker for lane in self._lanes]
            for lane in self._lanes:
                lane.ready.notify_all()
        for worker in workers:
            # A thread that is inside native code when the interpreter ends can abort the process.
            if worker and worker is not threading.current_thread():
                worker.join(2)

    def _staff(self, lane: _Lane) -> bool:
        """See that the lane has a worker that is not stuck, and say whether it has."""
        if lane.worker and lane.running and all(self._overdue(job) for job in lane.running):
            self._stuck = [worker for worker in self._stuck if worker.is_alive()]
            if len(self._stuck) >= _MOST_STUCK_WORKERS:
                return False
            self._stuck.append(lane.worker)
            lane.worker, lane.running = None, ()
        if lane.worker is None:
            worker = threading.Thread(target=self._work, args=(lane,), name="guardrail", daemon=True)
            worker.start()
            lane.worker = worker
        return True

    def _overdue(self, job: Job) -> bool:
        if self._loaded_at is None or job.since is None or job.outcomes is not None:
            return False
        return max(job.since, self._loaded_at) + job.allowance <= time.monotonic()

    def _work(self, lane: _Lane) -> None:
        while jobs := self._take(lane):
            turns = [turn for job in jobs for turn in job.turns]
            outcomes: Sequence[Outcome]
            try:
                self._ensure_loaded()
                outcomes = self._score(turns)
            except BaseException as error:
                outcomes = [error if isinstance(error, Exception) else CheckError(repr(error))] * len(turns)
            start = 0
            for job in jobs:
                job.finish(outcomes[start : start + len(job.turns)])
                start += len(job.turns)

    def _ensure_loaded(self) -> None:
        if self._loaded_at is None:
            with self._loading:
                if self._loaded_at is None:
                    self._load()
                    self._loaded_at = time.monotonic()

    def _take(self, lane: _Lane) -> list[Job]:
        with self._lock:
            if lane.worker is not threading.current_thread():
                return []
            lane.running = ()
            lane.ready.wait_for(lambda: lane.waiting or self._closed, _IDLE_SECONDS)
            jobs: list[Job] = []
            turns = size = 0
            while lane.waiting:
                job = lane.waiting[0]
                turns, size = turns + len(job.turns), size + job.size
                if jobs and (turns > self.most_turns or size > self.most_characters):
                    break
                job.since = job.since or time.monotonic()
                jobs.append(lane.waiting.popleft())
            lane.running = jobs
            if not jobs:
                lane.worker = None
            return jobs
