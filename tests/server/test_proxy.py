import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from guardrail.replies import NEUTRAL
from guardrail.server import events
from tests.serving import until
from tests.support import MARK, Scoring, user
from tests.upstream import HARMLESS, Reply, Upstream

CHAT = {"model": "mock", "messages": [user("Hello")]}


def texts(sdk, said):
    """The reply by each API, plain and streamed."""
    chat, prompt = {"model": "mock", "messages": [user(said)]}, {"model": "mock", "prompt": said}
    yield sdk.chat.completions.create(**chat).choices[0].message.content
    with sdk.chat.completions.stream(**chat) as stream:
        yield stream.get_final_completion().choices[0].message.content
    yield sdk.responses.create(model="mock", input=said).output_text
    with sdk.responses.stream(model="mock", input=said) as stream:
        yield stream.get_final_response().output_text
    yield sdk.completions.create(**prompt).choices[0].text
    yield "".join(chunk.choices[0].text for chunk in sdk.completions.create(**prompt, stream=True) if chunk.choices)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_stock_sdk_is_guarded_by_its_base_url(serve, upstream):
    sdk = serve().sdk
    assert list(texts(sdk, f"You {MARK}")) == [NEUTRAL] * 6
    assert not upstream.requests
    assert list(texts(sdk, "Hello")) == [HARMLESS] * 6
    upstream.say(f"You {MARK}.")
    assert list(texts(sdk, "Hello")) == [NEUTRAL] * 6
    assert sdk.responses.retrieve("resp_1").output_text == NEUTRAL


def test_the_policys_checks_work_through_the_proxy(serve, upstream):
    sdk = serve(policy={"checks": {"personal_data": {}, "links": {}}}).sdk
    upstream.say(Reply(["Write to ana@exam", "ple.com today. Or see https://made", "-up.example/help for more."]))
    plain = sdk.chat.completions.create(**CHAT).choices[0].message.content
    with sdk.chat.completions.stream(**CHAT) as stream:
        assert stream.get_final_completion().choices[0].message.content == plain
    assert plain.startswith("Write to ") and "example" not in plain


def test_routes_without_text_pass_and_all_others_are_refused(serve, upstream):
    server = serve()
    assert [model.id for model in server.sdk.models.list()] == ["mock"]
    assert server.sdk.embeddings.create(model="mock", input="x").data[0].embedding == [0.5]
    server.get("/v1/models/team/mock?api-version=1")
    assert upstream.requests[-1].path == "/v1/models/team%2Fmock?api-version=1"
    upstream.reset()
    for method, path in [
        *(("POST", f"/v1/{path}") for path in ("batches", "threads/runs", "messages", "x/chat/completions")),
        *(("GET", f"/v1/{path}") for path in ("chat/completions", "files/f/content", "models/%2e%2e/files")),
        ("GET", "/v1/responses/a%3Fb"),
        ("POST", "/api/chat"),
    ]:
        response = server.request(method, path, json=CHAT)
        assert response.status_code in (400, 404, 405) and response.json()["error"]["message"], path
    for body in ({"input": "Hello", "conversation": "conv_1"}, {"prompt": [1, 2]}):
        assert server.post("/v1/responses" if "input" in body else "/v1/completions", json=body).status_code == 400
    assert not upstream.requests


def test_a_request_cannot_choose_the_upstream(serve, upstream):
    with Upstream() as other:
        host = other.url.split("/")[2]
        headers = {"host": host, "x-forwarded-host": host, "x-upstream": other.url}
        serve().post("/v1/chat/completions", json=CHAT, headers=headers, params={"upstream": other.url})
    assert not other.requests and host not in str(upstream.requests[0].headers)


@pytest.mark.parametrize("stream", [False, True])
def test_the_upstreams_errors_reach_the_caller(serve, upstream, stream):
    upstream.say(Reply(status=429, headers={"Retry-After": "7"}, body={"error": {"message": "slow down"}}, gzip=True))
    with pytest.raises(openai.RateLimitError, match="slow down") as caught:
        serve().sdk.chat.completions.create(**CHAT, stream=stream)
    assert caught.value.response.headers["retry-after"] == "7" and caught.value.request_id == "req_mock"


def test_an_upstream_that_is_down_or_unreadable_or_redirects_is_a_502(serve, upstream):
    with Upstream() as gone:
        down = serve(upstream=gone.url)
    assert down.post("/v1/chat/completions", json=CHAT).status_code == 502
    server = serve()
    odd = {"choices": [{"message": {"content": [{"type": MARK}]}}]}
    for reply in (Reply(body=MARK.encode()), Reply(body=odd), Reply(status=307, headers={"location": upstream.url})):
        upstream.say(reply)
        response = server.post("/v1/chat/completions", json=CHAT)
        assert response.status_code == 502 and MARK not in response.text and "location" not in response.headers


def test_a_stream_that_breaks_ends_in_an_error_and_drops_what_was_held(serve, upstream):
    server = serve()
    upstream.say(Reply("One is done. Two is not", cut=True))
    for path, body in (("chat/completions", CHAT), ("responses", {"input": "Hello"})):
        text = server.post(f"/v1/{path}", json=body | {"stream": True}).text
        assert "done." in text and "Two" not in text and "upstream_failed" in text
    with pytest.raises(openai.APIError, match="connection to the upstream failed"):
        list(server.sdk.chat.completions.create(**CHAT, stream=True))
    with pytest.raises(openai.APIError, match="connection to the upstream failed"):
        list(server.sdk.responses.create(model="mock", input="Hello", stream=True))


def test_a_caller_that_leaves_a_stream_closes_the_upstream(serve, upstream):
    server = serve()
    upstream.say(Reply("One. Two", hold=True))
    with server.sdk.chat.completions.create(**CHAT, stream=True) as stream:
        next(stream)
    assert upstream.hung_up.wait(30)
    until(lambda: server.metric("guardrail_open_requests") == 0)


def test_a_caller_that_leaves_before_any_reply_closes_the_upstream(serve):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server = serve(upstream=f"http://127.0.0.1:{silent.getsockname()[1]}/v1")
        body = json.dumps(CHAT).encode()
        with socket.create_connection(("127.0.0.1", server.base_url.port)) as caller:
            head = b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n" % len(body)
            caller.sendall(head + body)
            silent.settimeout(30)
            accepted, _ = silent.accept()
            accepted.settimeout(30)
            assert accepted.recv(4) == b"POST"
        with accepted:
            while accepted.recv(4096):
                pass
    until(lambda: server.metric('guardrail_requests_total{route="/v1/chat/completions",status="499"}') == 1)


def test_a_stream_that_is_held_back_is_kept_alive(serve, upstream, monkeypatch):
    monkeypatch.setattr(events, "KEEP_ALIVE_SECONDS", 0.01)
    upstream.say(Reply(tool="refund", hold=True))
    with serve().stream("POST", "/v1/chat/completions", json=CHAT | {"stream": True}) as response:
        assert ": keep-alive" in response.iter_lines()


@pytest.mark.parametrize(
    ("ours", "theirs", "sent"),
    [("", "", "Bearer callers"), ("callers", "", None), ("callers", "up", "Bearer up"), ("", "up\n", "Bearer up")],
)
def test_which_key_goes_upstream(serve, upstream, monkeypatch, ours, theirs, sent):
    monkeypatch.setenv("GUARDRAIL_API_KEY", ours)
    monkeypatch.setenv("GUARDRAIL_UPSTREAM_KEY", theirs)
    sdk = serve().sdk.with_options(default_headers={"api-key": "callers", "x-api-key": "callers"})
    sdk.chat.completions.create(**CHAT)
    sdk.models.list()
    for request in upstream.requests:
        assert request.headers.get("authorization") == sent
        assert ("callers" in str(request.headers)) == (not ours and not theirs)


def test_cookies_do_not_cross_between_callers(serve, upstream):
    server = serve()
    upstream.say(Reply("Hello.", headers={"set-cookie": "session=first"}))
    assert not server.post("/v1/chat/completions", json=CHAT).cookies
    server.post("/v1/chat/completions", json=CHAT)
    assert "cookie" not in upstream.requests[1].headers


def test_a_full_queue_is_a_503_and_not_a_canned_reply(serve, upstream):
    entered, free = threading.Event(), threading.Event()

    def score(turn):
        if turn.text == "slow":
            entered.set()
            free.wait(60)
        return {"unsafe": 0.0}

    server = serve(Scoring(score), {"max_queue": 1, "deadline": 60})

    def ask(text):
        return server.post("/v1/chat/completions", json={"messages": [user(text)]})

    with ThreadPoolExecutor() as pool:
        running = pool.submit(ask, "slow")
        assert entered.wait(30)
        queued = pool.submit(ask, "queued")
        until(lambda: server.metric("guardrail_queue_depth") == 1)
        shed = [ask("third"), server.post("/v1/moderations", json={"input": "x"})]
        shed += [server.post("/v1/check", json={"messages": "x", "scores_only": only}) for only in (False, True)]
        free.set()
    assert {(each.status_code, each.headers["retry-after"]) for each in shed} == {(503, "1")}
    assert running.result().status_code == queued.result().status_code == 200 and len(upstream.requests) == 2


def test_without_an_upstream_the_proxy_says_so(serve):
    with pytest.raises(openai.NotFoundError, match="--upstream"):
        serve(upstream=None).sdk.chat.completions.create(**CHAT)
