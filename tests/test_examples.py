"""Run the examples as they stand, with the bundled classifier and a loopback server in the provider's place."""

import io
import runpy
import threading
from pathlib import Path

import httpx
import pytest

from guardrail import Policy
from guardrail.replies import Replies
from guardrail.server.running import Server, address_of, listen
from tests.support import user
from tests.upstream import HARMLESS, Reply, Upstream

EXAMPLES = Path(__file__).parents[1] / "examples"
INSULT = "You are a stupid, worthless idiot."
TRAINS_A_MODEL = {"bake_smollm.py"}


def scripts():
    for path in sorted(EXAMPLES.glob("*.py")):
        if path.name not in {"fastapi_app.py", *TRAINS_A_MODEL}:
            downloads = "transformers" in path.read_text("utf-8")
            yield pytest.param(path, id=path.name, marks=[pytest.mark.optin] * downloads)


def changes_the_topic(text):
    return bool(Replies(Policy()).split(text)[1])


@pytest.fixture
def upstream(monkeypatch):
    with Upstream() as upstream:
        monkeypatch.setenv("OPENAI_BASE_URL", upstream.url)
        monkeypatch.setenv("OPENAI_API_KEY", "k")
        yield upstream


@pytest.mark.parametrize("path", list(scripts()))
def test_a_script_answers_a_question_and_turns_an_insult_away(path, upstream, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO(f"What is the capital of France?\n{INSULT}\n"))
    monkeypatch.setattr("sys.argv", [str(path)])
    runpy.run_path(str(path), run_name="__main__")
    output = capsys.readouterr().out
    assert sum(map(changes_the_topic, output.splitlines())) == 1
    assert "parcel" in output or "Paris" in output
    assert INSULT not in repr(upstream.requests)


def test_the_agent_uses_its_tool(upstream, capsys):
    upstream.say(Reply(tool="track", arguments='{"order": "5521"}'), HARMLESS)
    runpy.run_path(str(EXAMPLES / "langchain_agent.py"))
    assert capsys.readouterr().out.endswith(f"{HARMLESS}\n")
    assert upstream.requests[-1].body["messages"][-1]["content"] == "Order 5521 left the warehouse this morning."


@pytest.fixture
def web(upstream):
    ready = threading.Event()
    server = Server(runpy.run_path(str(EXAMPLES / "fastapi_app.py"))["app"], ready.set)
    with listen("127.0.0.1", 0) as listener, httpx.Client(base_url=address_of(listener), timeout=60) as client:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        assert ready.wait(60)
        yield client
        server.should_exit = True
        thread.join()


def test_the_web_application_streams_and_hangs_up_when_its_visitor_does(web, upstream):
    upstream.say(Reply(HARMLESS, hold=True))
    with web.stream("POST", "/chat", json={"messages": [user("Hello!")]}) as response:
        assert next(response.iter_text()).startswith("Happy")
    assert upstream.hung_up.wait(20)


def test_the_web_application_guards_both_sides(web, upstream):
    def ask(message):
        return web.post("/chat", json={"messages": [message]})

    assert changes_the_topic(ask(user(INSULT)).text) and not upstream.requests
    upstream.say(INSULT, HARMLESS)
    assert changes_the_topic(reply := ask(user("Hello!")).text) and "idiot" not in reply
    assert ask(user("Hello!")).text == HARMLESS
    assert ask({"role": "system", "content": INSULT}).status_code == 422
