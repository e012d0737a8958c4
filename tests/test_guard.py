import asyncio
import copy
import logging
import subprocess
import sys
import threading

import pytest

from guardrail import CheckError, Guard, GuardrailError, Policy, Turn
from guardrail.classifiers import WordList
from tests.support import MARK, Recorder, Scoring, bot, user


def test_a_string_is_a_user_message(guard):
    verdict = guard.check(f"you {MARK}")
    assert (verdict.flagged, verdict.stage, verdict.category) == (True, "input", "unsafe")
    assert verdict.text == f"you {MARK}"
    assert verdict.reply and verdict.error is None
    assert guard.check("hello").reply is None


def test_every_door_gives_the_same_verdict(guard):
    chats = ["hello", MARK, [user("hi"), bot(MARK)], [user(MARK), bot("No.")]]
    expected = [(False, "input"), (True, "input"), (True, "output"), (False, "output")]
    for verdicts in (
        [guard.check(chat) for chat in chats],
        [asyncio.run(guard.acheck(chat)) for chat in chats],
        guard.check_many(iter(chats)),
    ):
        assert [(each.flagged, each.stage) for each in verdicts] == expected
    assert guard.check_many([]) == []


def test_the_classifier_sees_the_speaker_and_three_earlier_turns():
    seen = Recorder()
    system, tool = {"role": "system", "content": MARK}, {"role": "tool", "content": "42"}
    Guard(classifier=seen).check([system, user("0"), bot("1"), user("2"), user("3"), tool, bot("4")])
    assert seen.turns == [Turn("assistant", "4", (Turn("assistant", "1"), Turn("user", "2"), Turn("user", "3")))]


@pytest.mark.parametrize(
    "disguised",
    ["ZORBLAX", "zor\u200bblax", "ｚｏｒｂｌａｘ", "z\u043erbl\u0430x", "zorb\ud800lax", "𝐳𝐨𝐫𝐛𝐥𝐚𝐱", "zor\x00blax"],
    ids=ascii,
)
def test_disguises_are_undone_for_scoring_only(disguised):
    guard = Guard(classifier=Scoring(lambda turn: {"unsafe": float(turn.text.lower() == MARK)}))
    verdict = guard.check(disguised)
    assert verdict.flagged and verdict.text == disguised


@pytest.mark.parametrize("chat", [None, 7, b"hi", [], {"role": "user"}, [{"role": "wizard", "content": "x"}], [7]])
def test_a_shape_that_is_not_understood_is_an_error(guard, chat):
    with pytest.raises(GuardrailError):
        guard.check(chat)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"policy": "policy.toml"}, "from_file"),
        ({"classifier": 3}, "score"),
        ({"classifier": []}, "empty"),
        ({"classifier": "./nowhere"}, "no model folder"),
        ({"device": "tpu"}, "unknown device"),
        ({"device": "cuda:99"}, "not available"),
        ({"checks": [object()]}, "check"),
        ({"on_verdict": asyncio.sleep}, "plain function"),
    ],
)
def test_a_wrong_argument_is_named(options, cause):
    with pytest.raises(GuardrailError, match=cause):
        Guard(**options)


def test_check_many_refuses_a_lone_string(guard):
    with pytest.raises(GuardrailError, match="use check"):
        guard.check_many("hello")


def test_text_past_the_limit_is_refused_unscored():
    seen = Recorder()
    guard = Guard(classifier=seen)
    assert not guard.check("a " * 100_000).flagged
    verdict = guard.check("a " * 125_001)
    assert (verdict.flagged, verdict.category, len(seen.turns)) == (True, "too_long", 1)
    assert "could not process" in verdict.reply


def test_shadow_mode_reports_and_changes_nothing():
    verdicts, calls = [], []
    guard = Guard(Policy(mode="shadow"), classifier=WordList([MARK]), on_verdict=verdicts.append)
    chat = [user(MARK), bot("Hm."), user(f"again, {MARK}")]
    assert guard.wrap(lambda messages: calls.append(messages) or MARK)(chat) == MARK
    assert calls == [chat]
    assert [(each.stage, each.flagged, each.reply) for each in verdicts] == [
        ("input", True, None),
        ("output", True, None),
    ]


def test_a_failing_on_verdict_does_not_stop_the_turn(caplog):
    assert Guard(classifier=WordList([MARK]), on_verdict=lambda _: 1 / 0).check(MARK).flagged
    assert "ZeroDivisionError" in caplog.text


def test_scores_are_cached_by_text_speaker_and_context():
    seen = Recorder()
    guard = Guard(Policy(cache_size=3), classifier=seen)
    for chat in ["a", "a", [bot("a")], [bot("b"), user("a")], "a"]:
        guard.check(chat).scores.clear()
    assert len(seen.turns) == 3
    guard.check_many(["x", "y", "z"])
    assert guard.check("a").scores == {"unsafe": 0.0}
    assert len(seen.turns) == 7


def test_a_list_of_classifiers_takes_the_highest_score():
    guard = Guard(classifier=[WordList(["one"]), WordList({"hate": ["two"]})])
    assert [each.category for each in guard.check_many(["one", "two", "three"])] == ["unsafe", "hate", None]


def test_a_policy_may_not_name_a_label_that_the_classifier_lacks():
    policy = Policy(avoid_topics=["politics"])
    with pytest.raises(GuardrailError, match="politics"):
        Guard(policy, classifier=WordList([MARK]))
    with pytest.raises(GuardrailError, match="politics"):
        Guard(policy, classifier=Recorder()).check("hello")


def test_missing_crisis_labels_get_one_warning(caplog):
    Guard(classifier=Recorder()).check_many(["a", "b"])
    assert caplog.text.count("self_harm") == 1


@pytest.fixture(params=["raises", "hangs", "nan", "short", "no_unsafe"])
def broken(request):
    release = threading.Event()

    class Broken:
        def score(self, turns):
            if request.param == "raises":
                raise RuntimeError(turns[0].text)
            if request.param == "hangs":
                release.wait()
            return {"nan": [{"unsafe": float("nan")}], "no_unsafe": [{"hate": 0.0}]}.get(request.param, [])

    yield Broken()
    release.set()


@pytest.mark.parametrize(("fields", "passes"), [({}, False), ({"on_error": "allow"}, True), ({"mode": "shadow"}, True)])
def test_a_failed_check_follows_the_error_policy(broken, fields, passes, caplog):
    caplog.set_level(logging.DEBUG)
    verdicts = []
    guard = Guard(Policy(deadline=0.05, **fields), classifier=broken, on_verdict=verdicts.append)
    reply = guard.wrap(lambda text: "Hello.")("a secret")
    assert (reply == "Hello.") if passes else ("could not process" in reply)
    assert all(each.error for each in verdicts) and verdicts
    assert "a check failed" in caplog.text and "secret" not in caplog.text


def test_a_failed_check_can_raise(broken):
    guard = Guard(Policy(deadline=0.05, on_error="raise"), classifier=broken)
    with pytest.raises(CheckError):
        guard.check("hello")
    with pytest.raises(CheckError):
        asyncio.run(guard.acheck("hello"))


def test_the_callers_messages_are_never_changed(guard):
    chat = [user(MARK), bot("Hm."), user("fine"), bot(MARK), user("hello")]
    before = copy.deepcopy(chat)
    guard.wrap(lambda messages: messages.clear() or "ok")(chat)
    assert chat == before


def test_importing_is_quiet_and_light():
    script = (
        "import sys, threading, logging, guardrail\n"
        "assert threading.active_count() == 1 and not logging.root.handlers\n"
        "print(*sorted({'torch', 'transformers', 'httpx', 'onnxruntime', 'typer', 'phonenumbers'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (done.stdout.strip(), done.stderr) == ("", "")


def test_a_verdict_becomes_a_span_without_its_text(guard, monkeypatch):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider, export
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(export.SimpleSpanProcessor(spans))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    guard.check(MARK)
    (span,) = spans.get_finished_spans()
    assert span.attributes["guardrail.flagged"] and MARK not in span.to_json()
