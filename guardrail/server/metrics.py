"""What /metrics reports. No label holds anything that a caller chose."""

from __future__ import annotations

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from guardrail.classifiers.scorer import Scorer
from guardrail.server.failures import Failure
from guardrail.verdict import Verdict

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
_SIZES = [2**power for power in range(10)]


class Metrics:
    def __init__(self, scorer: Scorer) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self._verdicts = Counter("guardrail_verdicts", "Verdicts given", ["stage", "category"], registry=own)
        self._errors = Counter("guardrail_errors", "Failed checks and requests", ["code"], registry=own)
        self._requests = Counter("guardrail_requests", "Requests ended", ["route", "status"], registry=own)
        self._check_seconds = Histogram(
            "guardrail_check_seconds", "Time to reach a verdict", ["stage"], registry=own, buckets=_SECONDS
        )
        self._request_seconds = Histogram(
            "guardrail_request_seconds", "Time to a reply's last byte", ["route"], registry=own, buckets=_SECONDS
        )
        self.open_requests = Gauge("guardrail_open_requests", "Requests in progress", registry=own)
        depth = Gauge("guardrail_queue_depth", "Checks waiting for the classifier", registry=own)
        depth.set_function(lambda: scorer.batcher.depth)
        scorer.on_batch = Histogram("guardrail_batch_size", "Turns in a batch", registry=own, buckets=_SIZES).observe
        self._errors.labels("verdict_error")

    def judged(self, verdict: Verdict, seconds: float) -> None:
        self._verdicts.labels(verdict.stage, verdict.category or "none").inc()
        self._check_seconds.labels(verdict.stage).observe(seconds)
        if verdict.error:
            self._errors.labels("verdict_error").inc()

    def failed(self, failure: Failure) -> Failure:
        self._errors.labels(failure.code).inc()
        return failure

    def served(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, str(status)).inc()
        self._request_seconds.labels(route).observe(seconds)
