"""`guardrail serve`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from guardrail.cli import common
from guardrail.errors import UsageError, needs_extra


def command(
    upstream: Annotated[
        str | None, typer.Option(help="The base URL of the server to guard, as the OpenAI SDK takes it (…/v1).")
    ] = None,
    policy: common.PolicyOption = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 is any free port.")] = 8000,
    allow_open: Annotated[bool, typer.Option("--allow-open", help="Serve beyond loopback without a key.")] = False,
    playground: Annotated[
        bool | None, typer.Option(help="The page at /, whose users can lift the threshold. On for loopback.")
    ] = None,
    log: Annotated[Path | None, typer.Option(help="Append each verdict to this file, without its text.")] = None,
    log_text: Annotated[bool, typer.Option("--log-text", help="Log the messages too.")] = False,
    max_requests: Annotated[int, typer.Option(min=1, help="Open requests beyond this get 503.")] = 500,
    max_body_mb: Annotated[float, typer.Option(help="Larger requests get 413.")] = 8,
    classifier: common.ClassifierOption = None,
    device: common.DeviceOption = "auto",
) -> None:
    """Serve a guarded OpenAI-compatible proxy, a moderation endpoint and a playground.

    Callers must send $GUARDRAIL_API_KEY if it is set. The upstream is sent $GUARDRAIL_UPSTREAM_KEY.
    """
    with needs_extra("server", "guardrail serve"):
        from guardrail.server.app import create_app
        from guardrail.server.options import API_KEY, key_from, read_options
        from guardrail.server.running import is_loopback, run_app

    local = is_loopback(host)
    if not (local or allow_open or key_from(API_KEY)):
        raise UsageError(f"anyone who can reach {host} could use this server: set ${API_KEY}, or pass --allow-open")
    options = read_options(
        upstream=upstream,
        log=log and str(log),
        log_text=log_text,
        playground=local if playground is None else playground,
        allow_open=allow_open,
        max_requests=max_requests,
        max_body_mb=max_body_mb,
    )
    if options.upstream and "/" not in options.upstream.partition("://")[2]:
        common.complain(f"The upstream has no path. Most servers need {options.upstream}/v1.")

    def announce(address: str) -> None:
        serving = f"Guarding {options.upstream}" if options.upstream else "No upstream; moderating"
        common.say(f"{serving} at {address}/v1 ({guard.policy.mode} mode, on {guard.device}).")
        if options.playground:
            common.say(f"Playground: {address}/")

    with common.make_guard(common.load_policy(policy), classifier, device) as guard:
        run_app(create_app(guard, options), host, port, announce)
