import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardrail import CheckError, Guard, GuardrailError, Policy, Turn
from guardrail.classifiers import ModerationEndpoint, WordList
from guardrail.classifiers.foreign import stretches
from guardrail.classifiers.presets import MODERATION
from tests.serving import serving
from tests.support import MARK
from tests.upstream import ROUTES, Reply, Upstream


def result(scores=None, flags=()):
    return {
        "flagged": bool(flags),
        "categories": dict.fromkeys(MODERATION, False) | {"illicit": None} | dict.fromkeys(flags, True),
        "category_scores": dict.fromkeys(MODERATION, 0.01) | {"illicit": None} | (scores or {}),
    }


def moderate(asked):
    hateful = result({"hate/threatening": 0.9}, ["hate/threatening"])
    return Reply(body={"results": [hateful if MARK in text else result() for text in asked["input"]]})


@pytest.fixture(scope="module")
def running():
    with Upstream() as server:
        yield server


@pytest.fixture
def server(running, monkeypatch):
    monkeypatch.setitem(ROUTES, "/moderations", ())
    running.reset()
    running.say(moderate)
    return running


@pytest.fixture(scope="module")
def endpoint(running):
    return ModerationEndpoint(running.url, model="omni", api_key="secret")


def test_texts_go_in_batches_and_each_keeps_its_own_result(server, endpoint):
    notes = "order note " * 3000
    texts = [notes, notes + MARK, "Hi", MARK, notes]
    scores = endpoint.score([Turn("user", text) for text in texts])
    assert [each["hate"] for each in scores] == [each["unsafe"] for each in scores] == [0.01, 0.9, 0.01, 0.9, 0.01]
    assert len(server.requests) == 2
    request = server.requests[0]
    assert (request.path, request.body["model"]) == ("/v1/moderations", "omni")
    assert request.headers["authorization"] == "Bearer secret"


@pytest.mark.parametrize(
    ("answer", "category"),
    [
        (result(), None),
        (result({"sexual/minors": 0.2}, ["sexual/minors"]), "sexual"),
        (result({"self-harm/intent": 0.9}, ["self-harm/intent"]), "self_harm"),
        (result({"weapons": 0.9}, ["weapons"]), "unsafe"),
        (result({"health": 0.9}), None),
        (result() | {"flagged": True}, "unsafe"),
    ],
)
def test_whatever_the_endpoint_flags_is_flagged(server, endpoint, answer, category):
    server.say(Reply(body={"results": [answer]}))
    assert Guard(classifier=endpoint).check("Some text").category == category


@pytest.mark.parametrize(
    "body",
    [
        b"<html>",
        {"error": "busy"},
        {"results": []},
        {"results": [result(), result()]},
        {"results": [{}]},
        {"results": [result() | {"flagged": "no"}]},
        {"results": [result({"hate": float("nan")})]},
        {"results": [result({"hate": 7})]},
    ],
)
def test_an_answer_that_cannot_be_read_is_an_error_never_safe(server, endpoint, body):
    server.say(Reply(body=body))
    assert Guard(classifier=endpoint).check("Some text").category == "error"


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["hate", "x"]), inner),
    max_leaves=3,
)


@given(st.sampled_from(["flagged", "categories", "category_scores"]), JSON)
def test_a_damaged_result_is_an_error_or_still_flagged(endpoint, field, value):
    answer = json.dumps({"results": [result({"hate": 0.9}, ["hate"]) | {field: value}]}).encode()
    try:
        (read,) = endpoint._read(answer, ["text"])
    except CheckError:
        return
    assert 0.5 <= max(score for _, score in read.findings()) <= 1


def test_a_failing_server_is_asked_once_and_the_error_holds_no_secret(server):
    server.say(Reply(status=401, body={"error": "wrong key: secret"}))
    address = server.url.replace("//", "//ann:secret@") + "?key=secret"
    verdicts = Guard(classifier=ModerationEndpoint(address, api_key="secret")).check_many(["a", "b", "c"])
    assert {verdict.error for verdict in verdicts} == {
        f"ServiceError: {server.url}/moderations answered 401 Unauthorized; check api_key="
    }
    assert len(server.requests) == 1


def test_a_text_that_the_server_rejects_fails_alone(server, endpoint):
    server.say(lambda asked: Reply(status=400) if "odd" in asked["input"] else moderate(asked))
    verdicts = Guard(classifier=endpoint).check_many(["Hi", "odd", MARK])
    assert [verdict.category for verdict in verdicts] == [None, "error", "hate"]


def test_a_server_that_is_down_is_a_check_error():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        endpoint = ModerationEndpoint(f"http://127.0.0.1:{unheard.getsockname()[1]}")
        with pytest.raises(CheckError, match=r"no answer from .*/v1/moderations: ConnectError"):
            Guard(Policy(on_error="raise"), classifier=endpoint).check("Hi")


def test_the_ambient_key_goes_only_to_its_own_server(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "ambient")
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    ModerationEndpoint(server.url).score([Turn("user", "Hi")])
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    ModerationEndpoint(server.url).score([Turn("user", "Hi")])
    assert [request.headers.get("authorization") for request in server.requests] == [None, "Bearer ambient"]


def test_a_url_names_either_route_of_our_own_server_on_the_command_line(cli):
    with serving(Guard(classifier=WordList({"hate": [MARK]}))) as address:
        for url in (f"{address}/v1/moderations", address):
            out = cli("check", "--json", "--classifier", url, MARK, "Hi")[1]
            assert [json.loads(line)["category"] for line in out.splitlines()] == ["hate", None]


@pytest.mark.parametrize("address", ["", "localhost:8000", "http://", "http://localhost:port", None])
def test_a_wrong_url_is_named_at_once(address):
    with pytest.raises(GuardrailError, match="must start with http"):
        ModerationEndpoint(address)


@given(st.lists(st.text("ab", min_size=1, max_size=4), max_size=60))
def test_stretches_hold_every_pair_of_words_and_split_none(words):
    words = [f"{at}{word}" for at, word in enumerate(words)]
    cut = list(stretches(" ".join(words), 60, 14))
    assert max(map(len, cut)) <= 60
    assert {word for stretch in cut for word in stretch.split()} == set(words)
    assert all(any(" ".join(words[at : at + 2]) in stretch for stretch in cut) for at in range(len(words)))


def test_text_without_spaces_is_cut_with_an_overlap():
    assert list(stretches("0123456789", 7, 2)) == ["0123456", "56789"]
