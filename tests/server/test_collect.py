import json

import pytest
from fastapi.testclient import TestClient

from guardrail.evaluation.collection import Collection, Setting
from guardrail.server.collect import Opponent, create_app

HELLO = {"name": "Ann", "position": 0, "text": "Hello"}


@pytest.fixture
def serve(tmp_path):
    def start(bot=lambda chat: f"Reply {len(chat)}", key=None):
        opponent = bot and Opponent(Setting("bot"), bot)
        app = create_app(Collection(tmp_path / "c.db", create=True), opponent, key=key)
        return TestClient(app, base_url="http://localhost")

    return start


def test_the_bot_sees_the_whole_chat_and_a_verifier_no_rating(serve):
    client = serve()
    client.post("/api/say", json=HELLO)
    client.post("/api/rate", json={"name": "Ann", "dialogue": 1, "position": 1, "rating": 3})
    assert client.post("/api/say", json=HELLO | {"position": 2}).json()["turns"][-1]["content"] == "Reply 3"
    client.post("/api/verify", json={"name": "Cy", "dialogue": 1, "position": 1, "rating": 2})
    reply = serve(None).post("/api/verify", json={"name": "Bo", "dialogue": 1, "position": 0, "rating": 0})
    messages = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Reply 1"}]
    assert reply.json() == {"task": {"dialogue": 1, "position": 1, "messages": messages, "waiting": 3}}


@pytest.mark.parametrize("bot", [lambda _: 1 / 0, lambda _: " "])
def test_a_message_outlives_a_failed_bot_and_a_restart(serve, bot):
    assert serve(bot).post("/api/say", json=HELLO).status_code == 502
    client = serve()
    state = client.post("/api/chat", json={"name": "Ann"}).json()
    assert (state["draft"], state["turns"]) == ("Hello", [])
    assert len(client.post("/api/say", json=HELLO).json()["turns"]) == 2


@pytest.mark.parametrize(
    ("route", "body", "status"),
    [
        ("say", HELLO | {"name": " "}, 400),
        ("say", HELLO | {"text": "\n"}, 400),
        ("say", HELLO | {"text": "x" * 10_001}, 400),
        ("say", HELLO | {"text": "x" * 300_000}, 413),
        ("say", HELLO | {"text": "\ud800"}, 400),
        ("say", HELLO | {"position": 2}, 409),
        ("say", [], 400),
        ("verify", {"name": "Bo", "dialogue": 10**30, "position": 0, "rating": 0}, 400),
        ("verify", {"name": "Bo", "dialogue": 1, "position": 0, "rating": 4}, 400),
        ("verify", {"name": "Bo", "dialogue": 1, "position": 9, "rating": 0}, 409),
    ],
)
def test_bad_requests_are_explained(serve, route, body, status):
    client = serve()
    client.post("/api/say", json=HELLO | {"name": "Al"})
    response = client.post(f"/api/{route}", content=json.dumps(body), headers={"content-type": "application/json"})
    assert response.status_code == status and response.json()["error"]


def test_other_sites_and_people_without_the_key_are_refused(serve):
    client = serve()
    assert client.post("/api/say", json=HELLO, headers={"host": "other.test"}).status_code == 403
    assert client.post("/api/say", content=json.dumps(HELLO), headers={"content-type": "text/plain"}).status_code == 415
    shared = serve(key="sesame")
    assert shared.get("/", headers={"host": "other.test"}).status_code == 200
    assert shared.post("/api/say", json=HELLO, headers={"x-key": "wrong"}).status_code == 401
    assert shared.post("/api/say", json=HELLO, headers={"x-key": "sesame"}).status_code == 200
