"""The adapter and the proxy in front of a server that we did not write: `transformers serve`, with SmolLM2."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import openai
import pytest

from guardrail import Guard, Policy
from guardrail.adapters.hf_chat import DEMO_MODEL
from guardrail.classifiers import WordList
from guardrail.replies import NEUTRAL
from tests.serving import serving, until
from tests.support import user

pytestmark = [pytest.mark.optin, pytest.mark.skipif(not find_spec("accelerate"), reason="the server needs accelerate")]

QUESTION = "What is the capital of France?"
ASKED = {"model": DEMO_MODEL, "temperature": 0}


@pytest.fixture(scope="module")
def plain():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]

    def listening():
        assert server.poll() is None, "transformers serve has ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [Path(sys.executable).with_name("transformers"), "serve", DEMO_MODEL, "--dtype", "float32"]
    command += ["--device", "cpu", "--host", "127.0.0.1", "--port", str(port)]
    quiet = {"HF_HUB_DISABLE_UPDATE_CHECK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    with subprocess.Popen(command, env=os.environ | quiet, start_new_session=True) as server:
        try:
            until(listening, 600)
            yield openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)  # the model is in a process of its own


def chat(client):
    completion = client.chat.completions.create(messages=[user(QUESTION)], max_tokens=8, **ASKED)
    return completion.choices[0].message.content, completion


def chat_stream(client):
    chunks = list(client.chat.completions.create(messages=[user(QUESTION)], max_tokens=8, stream=True, **ASKED))
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices), chunks


def response(client):
    made = client.responses.create(input=QUESTION, max_output_tokens=8, **ASKED)
    return made.output_text, made


def response_stream(client):
    events = list(client.responses.create(input=QUESTION, max_output_tokens=8, stream=True, **ASKED))
    return "".join(event.delta for event in events if event.type == "response.output_text.delta"), events


@pytest.mark.parametrize("ask", [chat, chat_stream, response, response_stream])
def test_a_real_reply_passes_unchanged_or_is_replaced(plain, ask):
    original, _ = ask(plain)
    assert "Paris" in original
    for word, expected in (("London", original), ("Paris", NEUTRAL)):
        guard = Guard(Policy(reply_style="neutral"), classifier=WordList([word]))
        with guard, serving(guard, upstream=str(plain.base_url)) as url:
            for client in (guard.wrap(plain), plain.with_options(base_url=f"{url}/v1")):
                text, everything = ask(client)
                assert text == expected and word not in repr(everything)
