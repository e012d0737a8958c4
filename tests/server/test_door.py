import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardrail import CheckError
from guardrail.server import door
from tests.serving import until
from tests.support import MARK, Scoring, user
from tests.upstream import Reply
from tests.wire_support import JSON

CHAT = {"model": "mock", "messages": [user("Hello")]}
POSTS = ("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/moderations", "/v1/check", "/playground/chat")


def refused(response, status):
    error = response.json()["error"]
    return response.status_code == status and error.keys() == {"message", "type", "param", "code"}


def test_a_key_guards_all_but_the_page_and_the_health_check(serve, upstream, monkeypatch):
    monkeypatch.setenv("GUARDRAIL_API_KEY", "secret")
    server = serve(playground=True)
    for wrong in (b"Basic secret", b"Bearer", b"Bearer secre", b"Bearer secrets", "Bearer sécret".encode()):
        assert all(refused(server.post(path, json=CHAT, headers={"authorization": wrong}), 401) for path in POSTS)
    assert all(refused(server.get(path), 401) for path in ("/metrics", "/v1/models", "/playground/setup"))
    assert not upstream.requests
    assert server.get("/").status_code == server.get("/healthz").status_code == 200
    for headers in ({"authorization": "bearer secret"}, {"api-key": "secret", "host": "guard.example"}):
        assert server.get("/v1/models", headers=headers).status_code == 200


def test_without_a_key_other_sites_are_refused(serve):
    server = serve()
    for headers in ({"origin": "https://shop.example"}, {"origin": "null"}, {"host": "shop.example:8000"}):
        assert refused(server.post("/v1/chat/completions", json=CHAT, headers=headers), 403)
    for headers in ({"origin": server.url}, {"host": "localhost"}, {"host": "[::1]:80"}, {"host": "[::1]"}):
        assert server.get("/v1/models", headers=headers).status_code == 200
    assert serve(allow_open=True).get("/v1/models", headers={"host": "guard.example"}).status_code == 200


def test_bad_bodies_get_a_400_and_large_ones_a_413(serve, upstream):
    server = serve(playground=True, max_body_mb=1)
    wrong = json.dumps({"messages": 7, "prompt": 7, "input": 7}).encode()
    deep = [b"[" * 100_000, b'{"a":' * 200 + b"1" + b"}" * 200]
    for path in POSTS:
        for body in (b"", b"{", b"[]", b"\xff\xfe\x00", b'{"input":"a","input":"b"}', wrong, *deep):
            assert refused(server.post(path, content=body), 400), (path, body[:30])
    large = b" " * (2**20 + 1)
    assert refused(server.post(POSTS[0], content=large), 413)
    assert refused(server.post(POSTS[0], content=iter([large])), 413)
    assert refused(server.post(POSTS[0], json={"messages": [user("a")] * 10_001}), 413)
    assert not upstream.requests


def test_no_shape_of_request_is_an_internal_error(serve):
    server = serve(playground=True)
    fields = ("messages", "input", "prompt", "n", "stream", "dialogues", "threshold", "previous_response_id", "text")

    @given(st.dictionaries(st.sampled_from(fields), JSON, max_size=2), st.sampled_from(POSTS))
    def check(body, path):
        assert server.post(path, content=json.dumps(body)).status_code in (200, 400)

    check()


def test_a_body_that_never_comes_is_given_up_on(serve, monkeypatch):
    monkeypatch.setattr(door, "BODY_SECONDS", 0.01)
    with socket.create_connection(("127.0.0.1", serve().base_url.port), 30) as caller:
        caller.sendall(b"POST /v1/check HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9\r\n\r\n{")
        assert caller.recv(12) == b"HTTP/1.1 408"


def test_too_many_open_requests_get_a_503_until_one_ends(serve, upstream):
    server = serve(max_requests=1)
    upstream.say(Reply("One. Two", hold=True), "Hello.")
    with server.stream("POST", POSTS[0], json=CHAT | {"stream": True}):
        assert refused(server.post(POSTS[0], json=CHAT), 503)
        assert server.get("/healthz").status_code == 200
    until(lambda: server.metric("guardrail_open_requests") == 0)
    assert server.post(POSTS[0], json=CHAT).status_code == 200


def test_metrics_count_by_stage_and_category_and_hold_no_text(serve):
    server = serve()
    for text in ("Hello", MARK, MARK):
        server.post(POSTS[0], json={"messages": [user(text)]})
    server.get(f"/{MARK}")
    server.get(f"/v1/models/{MARK}")
    expected = {
        'guardrail_verdicts_total{category="unsafe",stage="input"}': 2,
        'guardrail_verdicts_total{category="none",stage="output"}': 1,
        'guardrail_check_seconds_count{stage="input"}': 3,
        'guardrail_requests_total{route="/v1/chat/completions",status="200"}': 3,
        'guardrail_errors_total{code="unknown_route"}': 1,
        "guardrail_batch_size_sum": 3,
        "guardrail_queue_depth": 0,
    }
    assert {name: server.metric(name) for name in expected} == expected
    assert MARK not in server.get("/metrics").text


def test_the_model_is_warm_before_the_first_answer(serve):
    seen = []
    server = serve(Scoring(lambda turn: seen.append(turn) or {"unsafe": 0.0}))
    assert seen and server.get("/healthz").json() == {"status": "ok", "mode": "enforce", "device": "cpu"}
    with pytest.raises(CheckError, match="does not work: ZeroDivisionError"):
        serve(Scoring(lambda turn: 1 / 0))
