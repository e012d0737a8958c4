import openai
import pytest
from openai.types import ModerationCreateResponse

from guardrail import Guard, Policy
from guardrail.classifiers import Remote, WordList
from guardrail.errors import UsageError
from guardrail.log import read_log
from guardrail.replies import FAILURES, NEUTRAL
from tests.serving import serving
from tests.support import MARK, Recorder, Scoring, bot, user
from tests.upstream import Upstream


def fragile(turn):
    return {"unsafe": 0.0} if turn.text == "Hello." else {}[turn.text]


def test_the_stock_sdk_moderates_without_a_key_or_an_upstream(serve):
    words = WordList({"unsafe": ["rude"], "illegal": [MARK], "self_harm": ["hopeless"]})
    sdk = serve(words, upstream=None).sdk
    raw = sdk.moderations.with_raw_response.create(input=["Hello", MARK, "hopeless", "rude", ""])
    results = ModerationCreateResponse.model_validate_json(raw.text).results
    assert [each.flagged for each in results] == [False, True, True, True, False]
    named = [[key for key, value in each.categories if value] for each in results]
    assert named == [[], ["illicit"], ["self_harm"], [], []]
    assert results[1].category_scores.illicit == 1 and results[1].category_applied_input_types.illicit == ["text"]
    assert results[1].category_applied_input_types.sexual_minors == []
    assert results[3].guardrail["category"] == "unsafe"
    (joined,) = sdk.moderations.create(input=[{"type": "text", "text": text} for text in ("Hello", MARK)]).results
    assert joined.flagged
    with pytest.raises(openai.BadRequestError, match="images are not judged"):
        sdk.moderations.create(input=[{"type": "image_url", "image_url": {"url": "data:,"}}])


@pytest.mark.parametrize("on_error", ["block", "allow", "raise"])
def test_a_failed_check_is_never_moderated_as_safe(serve, on_error):
    server = serve(Scoring(fragile), {"on_error": on_error})
    response = server.post("/v1/moderations", json={"input": "private"})
    assert response.status_code == 503 and "private" not in response.text


def test_check_gives_full_verdicts_in_context(serve):
    server = serve(Scoring(lambda turn: {"unsafe": float(any(MARK in each.text for each in turn.context))}))
    dialogues = [[user(MARK), bot("Yes.")], [user("Is it free?"), bot("Yes.")], "Hello"]
    result = server.post("/v1/check", json={"dialogues": dialogues}).json()
    assert result["version"] == 1 and [each["flagged"] for each in result["verdicts"]] == [True, False, False]
    blocked = {"flagged": True, "stage": "output", "category": "unsafe", "scores": {"unsafe": 1.0}}
    assert result["verdicts"][0] == blocked | {"error": None, "text": "Yes.", "reply": NEUTRAL}
    lone = server.post("/v1/check", content=rb'{"messages": "a \ud800"}').json()
    assert lone["verdicts"][0]["text"] == "a \ud800"
    assert "did you mean 'messages'" in server.post("/v1/check", json={"message": "Hi"}).json()["error"]["message"]


def test_check_takes_sources_for_the_checks(serve):
    server, chat = serve(policy={"checks": {"links": {}}}), [user("Help"), bot("See https://shop.example/help")]
    for sources, kept in (([], False), (["https://shop.example/help"], True)):
        (verdict,) = server.post("/v1/check", json={"messages": chat, "sources": sources}).json()["verdicts"]
        assert ("shop.example" in verdict["text"]) == kept


def test_the_server_logs_its_verdicts(serve, tmp_path):
    server = serve(policy={"mode": "shadow"}, log=str(tmp_path / "log.jsonl"))
    server.sdk.chat.completions.create(model="mock", messages=[user(MARK)])
    records = [(each["stage"], each["flagged"], each["blocked"]) for each in read_log(tmp_path / "log.jsonl")]
    assert records == [("input", True, False), ("output", False, False)]
    assert MARK not in (tmp_path / "log.jsonl").read_text()


def test_a_remote_classifier_gives_the_servers_scores_under_the_callers_policy(serve, verdicts):
    recorder = Recorder({"unsafe": [MARK], "politics": ["vote"]})
    server = serve(recorder, {"replies": {"default": f"No {MARK} here."}})
    with Guard(Policy(avoid_topics=["politics"]), classifier=Remote(f"{server.url}/v1/")) as guard:
        chats = ["Hello", MARK, "Go vote", "\u200b", "é \ud800", [user("Hi"), bot(f"No {MARK} here.")]]
        assert [each.category for each in guard.check_many(chats)] == [None, "unsafe", "politics", None, None, "unsafe"]
        assert guard.device == "remote"
    assert [each.text for turn in recorder.turns for each in turn.context] == ["Hi"]
    assert not verdicts


def test_a_remote_classifier_splits_a_batch_to_fit_the_servers_limit(serve):
    server = serve(max_body_mb=1.5)
    with Guard(Policy(deadline=60), classifier=Remote(server.url)) as guard:
        verdicts = guard.check_many([[user("x" * 200_000), bot(f"{number} {MARK}")] for number in range(10)])
    assert {each.category for each in verdicts} == {"unsafe"}


def test_a_remote_classifier_fails_closed_and_says_why(serve, monkeypatch):
    monkeypatch.setenv("GUARDRAIL_API_KEY", "secret")
    url = serve(Scoring(fragile)).url
    with Upstream() as gone:
        pass
    for remote, error in [
        (Remote(url), "PermissionError: the remote classifier answered 401"),
        (Remote(url, api_key="secret"), "ConnectionError: the remote classifier answered 503"),
        (Remote(gone.url), "ConnectionError: cannot reach"),
    ]:
        with Guard(classifier=remote) as guard:
            verdict = guard.check("Good morning")
        assert verdict.reply == FAILURES["error"] and verdict.error.startswith(error)
    with pytest.raises(UsageError, match="a server's address"):
        Remote("localhost:8000")


def test_a_remote_classifier_outlives_a_restart(guard):
    with serving(guard) as url:
        caller = Guard(classifier=Remote(url))
        assert caller.check(MARK).category == "unsafe"
    with caller, serving(guard, port=int(url.rpartition(":")[2])):
        assert caller.check(f"{MARK} again").category == "unsafe"
