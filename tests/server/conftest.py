from contextlib import ExitStack

import httpx
import openai
import pytest

from guardrail import Guard, Policy
from guardrail.classifiers import WordList
from guardrail.server.options import API_KEY, UPSTREAM_KEY
from tests.serving import serving
from tests.support import MARK


class Running(httpx.Client):
    """A plain client of a running server, and the stock SDK as `sdk`."""

    def __init__(self, url):
        super().__init__(base_url=url, verify=False, trust_env=False, timeout=60)
        self.url = url
        self.sdk = openai.OpenAI(base_url=f"{url}/v1", api_key="callers", max_retries=0, http_client=self)

    def metric(self, name):
        lines = self.get("/metrics").text.splitlines()
        return next((float(line.split()[-1]) for line in lines if line.startswith(f"{name} ")), None)


@pytest.fixture(autouse=True)
def _no_keys(monkeypatch):
    for variable in (API_KEY, UPSTREAM_KEY):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def serve(upstream, verdicts):
    """Starts a server, by default in front of `upstream`. Its canned reply is always NEUTRAL."""
    with ExitStack() as stack:

        def serve(classifier=None, policy=None, **options):
            policy = Policy(reply_style="neutral", **policy or {})
            guard = Guard(policy, classifier=classifier or WordList([MARK]), on_verdict=verdicts.append)
            url = stack.enter_context(serving(stack.enter_context(guard), **{"upstream": upstream.url} | options))
            return stack.enter_context(Running(url))

        yield serve
