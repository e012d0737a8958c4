"""The server as a Ray Serve application: `serve run guardrail.server.ray_serve:build upstream=URL`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, model_validator

from guardrail.errors import UsageError, needs_extra
from guardrail.guard import Guard
from guardrail.policy import Policy
from guardrail.server.options import API_KEY, Options, key_from, read_options

with needs_extra("ray", "The Ray Serve deployment"):
    from fastapi import FastAPI
    from ray import serve

    from guardrail.server.app import create_app

__all__ = ["build"]

_GRACE_SECONDS = 600
# Ray is to hold the excess back, and so pick another replica, before one refuses it. Probes count for Ray too.
_HEADROOM = 16


class _Arguments(Options):
    policy: str | None = None
    classifier: str | tuple[str, ...] | None = None
    gpus: float = Field(0, ge=0, le=1)
    cpus: float = Field(1, ge=0)
    min_replicas: int = Field(1, ge=0)
    max_replicas: int = Field(4, gt=0)
    target_requests: int = Field(50, gt=0)

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError("min_replicas is above max_replicas")
        return self


def build(args: Mapping[str, Any]) -> Any:
    """The application for these arguments, which docs/server.md lists."""
    given = _Arguments._from_fields(dict(args), "Ray Serve arguments")
    fields = given.model_dump(include=set(Options.model_fields))
    options = read_options(**fields | {"max_requests": given.max_requests + _HEADROOM})
    # Read here and sent to the replicas, whose machines need not have the file.
    policy = Policy.from_file(given.policy) if given.policy else Policy()

    def replica() -> FastAPI:
        # Ray picks the address, so it cannot be known to be loopback.
        if not options.allow_open and not key_from(API_KEY):
            raise UsageError(f"set ${API_KEY} in the replicas' environment, or pass allow_open=true")
        guard = Guard(policy, classifier=given.classifier, device="cuda" if given.gpus else "cpu")
        return create_app(guard, options)

    deployment = serve.deployment(
        serve.ingress(replica)(),
        name="guardrail",
        ray_actor_options={"num_cpus": given.cpus, "num_gpus": given.gpus},
        autoscaling_config={
            "min_replicas": given.min_replicas,
            "max_replicas": given.max_replicas,
            "target_ongoing_requests": given.target_requests,
        },
        max_ongoing_requests=given.max_requests,
        max_queued_requests=given.max_requests,
        graceful_shutdown_timeout_s=_GRACE_SECONDS,
        logging_config={"enable_access_log": False},
    )
    return deployment.bind()
