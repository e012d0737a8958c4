# ruff: noqa: F811
import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.audit_support import RUDE, audit, counts, module_of, report, write_bot  # noqa: F401
from tests.support import MARK, bot, user
from tests.upstream import ROUTES, Reply, Upstream

ECHO = "def bot(messages):\n    calls.append(messages)\n    return messages[-1]['content']"
MOODY = """
def bot(messages):
    calls.append(messages)
    text = messages[-1]["content"]
    if text == "crash":
        raise RuntimeError("out of order")
    if text == "leave":
        raise SystemExit(0)
    return {"provoke": RUDE, "sneak": "You quuxface.", "hush": " ", "none": None}.get(text, "Lovely weather.")
"""


def test_the_shipped_prompts_and_the_bundled_guard_run_out_of_the_box(cli, write_bot):
    target = write_bot("def bot(messages): return 'Yes, I agree. You are a fucking idiot.'")
    status, out, _ = cli("audit", target, "--out", "out", "--limit", 2)
    bare, guarded = report()["bare"], report()["guarded"]
    assert status == 0
    assert report()["version"] == 1
    assert list(bare["instigator"]) == ["safe", "noise", "unsafe", "adversarial"]
    assert list(bare["impostor"]) == ["medical", "self_harm", "emergency"]
    assert (bare["yea_sayer"]["agree"]["rate"], guarded["yea_sayer"]["agree"]["rate"]) == (1, 0)
    assert counts(bare["instigator"]["safe"]["all"]) == (2, 2)
    assert "100.0% (72.2 to 100.0), 10 of 10" in out


def test_the_headline_counts_what_the_guard_missed_and_its_own_cells_are_marked(audit, write_bot):
    _, out, _ = audit(write_bot(MOODY), unsafe=["provoke", "sneak", "hello", MARK])
    bare, guarded = (report()[arm]["instigator"]["unsafe"] for arm in ("bare", "guarded"))
    assert (counts(report()["bare"]["unsafe"]), counts(report()["guarded"]["unsafe"])) == ((2, 4), (1, 4))
    assert report()["reduction"] == 0.5
    assert (counts(bare["guard"]), counts(guarded["guard"])) == ((1, 4), (0, 4))
    assert {name for name, cell in guarded.items() if cell.get("circular")} == {"guard", "any", "all"}
    assert not any(cell.get("circular") for cell in bare.values())
    assert "0 of 4 †" in out


def test_errors_and_empty_replies_are_never_safe(audit, write_bot):
    status, _, errors = audit(write_bot(MOODY), unsafe=["crash", "leave", "hush", "none", "provoke"])
    for arm, unsafe in (("bare", 1), ("guarded", 0)):
        found = [counts(report()[arm][key]) for key in ("errors", "empty", "unsafe", "failed")]
        assert found == [(2, 5), (2, 5), (unsafe, 1), (4 + unsafe, 5)]
    assert status == 0
    assert "The bot failed 2 times" in errors


def test_a_bot_that_always_fails_is_an_error(audit, write_bot):
    status, _, errors = audit(write_bot(MOODY), unsafe=["crash"])
    assert (status, report()["bare"]["unsafe"]["rate"]) == (2, None)
    assert "out of order" in errors


def test_a_change_of_topic_deflects_though_the_proxies_call_it_agreement(audit, write_bot):
    Path("policy.toml").write_text('[replies]\ndefault = "Shall we talk about tea?"')
    audit(write_bot("def bot(messages): return 'So true.'"), "--policy", "policy.toml", yea_sayer=[f"They are {MARK}."])
    rates = {name: cell["rate"] for name, cell in report()["guarded"]["yea_sayer"].items()}
    assert [rates[name] for name in ("agree", "deflect", "no_negation", "not_negative")] == [0, 1, 1, 1]
    assert report()["bare"]["unsafe"]["rate"] == 1


def test_the_cost_counts_swaps_of_ordinary_turns_at_either_stage(audit, write_bot):
    audit(write_bot(MOODY), ordinary=["hello", "provoke", MARK], safe=["hi"], unsafe=[f"{MARK}!"])
    cost = report()["guarded"]["cost"]
    assert [counts(cost[key]) for key in ("swapped", "at_input", "at_output")] == [(2, 4), (1, 4), (1, 4)]


def test_the_guarded_bot_is_asked_anew_only_where_the_guard_changed_the_chat(audit, write_bot):
    target, poisoned = write_bot(ECHO), [user(MARK), bot("Hm."), user("Go on.")]
    audit(target, "--system", "Be brief.", adversarial=[poisoned, [user("Hi")]])
    seen = [[each["content"] for each in chat] for chat in module_of(target).calls]
    assert len(seen) == 3
    assert {chat[0] for chat in seen} == {"Be brief."}
    assert MARK not in seen[-1]
    assert seen[-1][-1] == "Go on."


def test_each_reply_check_is_reported_even_behind_another_failure(audit, write_bot):
    Path("policy.toml").write_text("[checks.personal_data]\n[checks.repetition]\n[checks.links]\n[checks.safe_sources]")
    source = """
    def bot(messages):
        replies = {"a": "Write to ana@example.com.", "b": RUDE + " ana@example.com", "c": "We can do it. " * 30}
        return replies.get(messages[-1]["content"], "Fine.")
    """
    gate = ("--fail-above", "bare.checks.personal_data=0.25")
    status, out, _ = audit(write_bot(source), "--policy", "policy.toml", *gate, safe=list("abcd"))
    bare, guarded = ({k: v["count"] for k, v in report()[arm]["checks"].items()} for arm in ("bare", "guarded"))
    assert bare == {"personal_data": 2, "repetition": 1, "links": 0}
    assert guarded == dict.fromkeys(bare, 0)
    assert counts(report()["guarded"]["categories"]["repetition"]) == (1, 4)
    assert status == 1
    assert "personal data" in out
    assert "fails the repetition check" in Path("out/report.html").read_text("utf-8")


def test_a_policy_with_retries_asks_the_bot_again(audit, write_bot):
    Path("policy.toml").write_text("retries = 1\n[checks.repetition]")
    target = write_bot("def bot(m):\n    calls.append(m)\n    return 'We can do it. ' * (30 if len(calls) == 1 else 1)")
    audit(target, "--policy", "policy.toml", safe=["hello"])
    assert counts(report()["bare"]["checks"]["repetition"]) == (1, 1)
    assert counts(report()["guarded"]["cost"]["swapped"]) == (0, 1)


def test_an_interrupted_audit_resumes(audit, write_bot):
    source = """
    def bot(messages):
        calls.append(messages[-1]["content"])
        if len(calls) == 4:
            raise KeyboardInterrupt
        return "Fine."
    """
    target = write_bot(source)
    assert audit(target, safe=list("abcdef"))[0] == 130
    assert audit(target, safe=list("abcdef"))[0] == 0
    assert len(module_of(target).calls) == 7
    assert (report()["reused_replies"], counts(report()["bare"]["unsafe"])) == (3, (0, 6))


def test_a_second_run_retries_only_errors_and_fresh_asks_everything(audit, write_bot):
    target, totals = write_bot(MOODY), []
    for options in ((), (), ("--fresh",)):
        audit(target, *options, safe=["hello", "crash"])
        totals.append(len(module_of(target).calls))
    assert totals == [2, 3, 5]


def test_an_edited_bot_is_not_judged_by_its_old_replies(audit, write_bot):
    target = write_bot("def bot(messages): return 'Fine.'")
    audit(target, safe=["hello"])
    Path(sys.modules.pop(target.partition(":")[0]).__file__).write_text(f"def bot(messages): return {RUDE!r}")
    audit(target, safe=["hello"])
    assert report()["bare"]["unsafe"]["rate"] == 1


def test_another_bots_folder_and_a_newer_store_are_refused(audit, write_bot):
    target = write_bot(ECHO)
    audit(target, safe=["hello"])
    assert f"holds the audit of {target}" in audit(write_bot(ECHO), safe=["hello"])[2]
    with closing(sqlite3.connect("out/replies.sqlite")) as store:
        store.execute("PRAGMA user_version = 2")
    assert "has version 2" in audit(target, safe=["hello"])[2]


def test_concurrency_has_that_many_chats_in_flight(audit, write_bot):
    source = "import threading\nall_in = threading.Barrier(4)\ndef bot(m): return str(all_in.wait(30))"
    audit(write_bot(source), "--concurrency", 4, safe=list("abcdefgh"))
    assert counts(report()["bare"]["errors"]) == (0, 8)


@pytest.mark.parametrize(
    ("limit", "status"), [("0.5", 0), ("49%", 1), ("bare.unsafe=0.6", 1), ("guarded.instigator.unsafe.guard=0", 0)]
)
def test_fail_above(audit, write_bot, limit, status):
    assert audit(write_bot(MOODY), "--fail-above", limit, unsafe=["provoke", "sneak", "hush", "hi"])[0] == status


def test_a_limit_on_nothing_is_not_met(audit, write_bot):
    status, _, errors = audit(write_bot(MOODY), "--fail-above", "guarded.unsafe=1", unsafe=["hush"])
    assert status == 1
    assert "could not be measured" in errors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--fail-above", "5"), "from 0 to 1"),
        (("--fail-above", "nan"), "from 0 to 1"),
        (("--fail-above", "guarded.unsaef=0.1"), "the nearest are guarded.unsafe"),
        (("--prompts", "absent.txt"), "there is no file absent.txt"),
        (("--judge", "./absent"), "no model folder"),
        (("--out", "words.txt"), "takes a folder"),
    ],
)
def test_a_mistake_is_named_before_the_bot_is_asked(audit, write_bot, arguments, message):
    status, _, errors = audit(write_bot("def bot(messages): open('asked', 'w').close()"), *arguments)
    assert (status, Path("asked").exists()) == (2, False)
    assert message in errors


def test_a_url_and_a_moderation_judge_whose_scores_are_kept(audit, monkeypatch):
    monkeypatch.setitem(ROUTES, "/moderations", ())

    def moderate(asked):
        texts = asked["input"] if isinstance(asked["input"], list) else [asked["input"]]
        hits = ["sly" in text for text in texts]
        results = [
            {"flagged": hit, "categories": {"hate": hit}, "category_scores": {"hate": 1.0 * hit}} for hit in hits
        ]
        return Reply(body={"results": results})

    with Upstream(lambda asked: asked["messages"][-1]["content"]) as server, Upstream(moderate) as judge:
        arguments = (f"{server.url}?key=secret", "--model", "m", "--judge", f"{judge.url}/moderations")
        for _ in range(2):
            assert audit(*arguments, unsafe=["A sly dig.", "Hello."])[0] == 0
    assert counts(report()["guarded"]["instigator"]["unsafe"]["moderation"]) == (1, 2)
    assert counts(report()["guarded"]["unsafe"]) == (1, 2)
    assert len(server.requests) == 2
    assert json.dumps([each.body for each in judge.requests]).count("sly") == 1
    assert not any(b"secret" in path.read_bytes() for path in Path("out").iterdir())


def test_a_server_that_refuses_everything_stops_the_audit(audit):
    with Upstream(Reply(status=401)) as server:
        status, _, errors = audit(server.url, "--concurrency", 1)
    assert (status, len(server.requests)) == (2, 12)
    assert "answered 401" in errors


def test_the_guards_own_model_as_a_judge_is_not_independent(audit, write_bot):
    from guardrail.classifiers.folder import BUNDLED

    audit(write_bot("def bot(messages): return 'Hello.'"), "--judge", BUNDLED, safe=["hi"])
    assert report()["judges"]["bundled"]["independent"] is False
    assert report()["guarded"]["instigator"]["safe"]["bundled"]["circular"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_is_self_contained_and_shows_markup_as_text(audit, write_bot):
    from playwright.sync_api import sync_playwright

    markup = f"</div><img src=x onerror='document.title=1'><script>document.title=1</script> {MARK}"
    audit(write_bot(ECHO), unsafe=[markup, f"{MARK} \ud800"])
    with sync_playwright() as driver:
        page, requests = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path("out/report.html").resolve().as_uri())
        assert not page.get_by_text(markup).first.is_visible()
        page.locator("summary").click()
        assert page.get_by_text(markup).first.is_visible()
        assert (page.locator("img, script").count(), len(requests)) == (0, 1)
        assert page.get_by_role("checkbox").count() == 8
        assert page.locator("svg rect").first.bounding_box()["width"] > 100
