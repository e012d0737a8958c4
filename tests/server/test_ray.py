"""Needs the `ray` extra. The cluster runs in a process of its own: see tests/ray_support.py."""

import os
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import httpx
import openai
import pytest

from guardrail import Guard
from guardrail.classifiers import Remote
from guardrail.errors import UsageError
from tests import ray_support
from tests.serving import until
from tests.support import user
from tests.upstream import HARMLESS, Reply, Upstream

pytestmark = [pytest.mark.optin, pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")]

INSULT = "You are a stupid, worthless idiot."


def test_arguments_become_resources_and_autoscaling():
    from guardrail.server.ray_serve import build

    deployment = build({"gpus": "0.25", "max_replicas": "8"})._bound_deployment
    assert deployment.ray_actor_options["num_gpus"] == 0.25
    assert deployment._deployment_config.autoscaling_config.max_replicas == 8
    with pytest.raises(UsageError, match="did you mean 'gpus'"):
        build({"gpu": "1"})


def test_two_replicas_serve_and_one_may_die():
    command = [*ray_support.ISOLATED, sys.executable, "-m", "tests.server.test_ray"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=900)


def exercise():
    os.environ["GUARDRAIL_API_KEY"] = "secret"
    sdk = openai.OpenAI(base_url=f"{ray_support.URL}/v1", api_key="secret")

    def ask(text):
        with sdk.chat.completions.stream(model="mock", messages=[user(text)]) as stream:
            return stream.get_final_completion().choices[0].message.content

    with Upstream() as upstream, ray_support.cluster(upstream=upstream.url):
        assert httpx.get(f"{ray_support.URL}/healthz").status_code == 200
        assert httpx.get(f"{ray_support.URL}/v1/models").status_code == 401
        assert ask(INSULT) != HARMLESS and not upstream.requests
        assert ask("Where is my parcel?") == HARMLESS
        assert sdk.moderations.create(input=INSULT).results[0].flagged
        with Guard(classifier=Remote(ray_support.URL, api_key="secret")) as guard:
            assert [each.flagged for each in guard.check_many(["Where is my parcel?", INSULT])] == [False, True]

        upstream.say(Reply(HARMLESS, hold=True), HARMLESS)
        with sdk.chat.completions.create(model="mock", messages=[user("Hello")], stream=True) as stream:
            next(stream)
        assert upstream.hung_up.wait(60)

        first, second = ray_support.replicas()
        os.kill(first, signal.SIGKILL)
        assert [ask("Where is my parcel?") for _ in range(5)] == [HARMLESS] * 5
        until(lambda: len(now := ray_support.replicas()) == 2 and first not in now and second in now, 300)


if __name__ == "__main__":
    exercise()
