import json
import multiprocessing
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from guardrail import Guard, Policy, Verdict
from guardrail.errors import UsageError
from guardrail.log import VerdictLog, read_log
from tests.support import MARK, Scoring


def verdict(text="Hello"):
    return Verdict(False, "input", None, {"unsafe": 0.25}, text)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "verdicts.jsonl"


def test_a_record_has_scores_and_a_keyed_digest_but_no_text(path, monkeypatch):
    monkeypatch.setenv("GUARDRAIL_LOG_KEY", "one")
    failed = Verdict(True, "input", "error", {}, MARK, "Sorry", f"KeyError: {MARK}")
    for key in (None, "one", "two"):
        VerdictLog(path, key=key)(failed)
    first, same, other = read_log(path)
    assert first["digest"] == same["digest"] != other["digest"]
    assert (first["version"], first["error"], first["blocked"]) == (1, "KeyError", True)
    assert MARK not in path.read_text() and stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_processes_share_a_file(path):
    def write(name):
        with ThreadPoolExecutor(4) as pool:
            pool.map(VerdictLog(path, text=True), [verdict(f"{name} {n} {'x' * 9000}") for n in range(50)])

    workers = [multiprocessing.get_context("fork").Process(target=write, args=(name,)) for name in "abc"]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert len({record["text"] for record in read_log(path)}) == 150


@given(st.lists(st.text() | st.just('{"guardrail_log": 1}\n\ud800'), min_size=1, max_size=3), st.data(), st.booleans())
def test_a_tear_anywhere_loses_only_the_torn_record(tmp_path_factory, texts, data, restarted):
    path = tmp_path_factory.mktemp("log") / "verdicts.jsonl"
    log = VerdictLog(path, text=True)
    for text in texts:
        log(verdict(text))
    whole = path.read_bytes()
    path.write_bytes(whole[: data.draw(st.integers(whole.rfind(b"\n", 0, -1) + 1, len(whole) - 2))])
    assert [record["text"] for record in read_log(path)] == texts[:-1]
    (VerdictLog(path, text=True) if restarted else log)(verdict("after"))
    assert [record["text"] for record in read_log(path)] == [*texts[:-1], "after"]
    assert not restarted or json.loads(path.read_bytes().splitlines()[-1])["text"] == "after"


def test_a_rotated_log_is_begun_anew(path):
    log = VerdictLog(path)
    path.rename(path.with_suffix(".1"))
    log(verdict())
    assert len(list(read_log(path))) == 1


@pytest.mark.parametrize("content", ["threshold = 0.5\n", '{\n  "a": 1\n}\n', '{"text": "Hello"}\n'])
def test_another_file_is_neither_written_to_nor_read(path, content):
    path.write_text(content)
    for use in (VerdictLog, lambda path: list(read_log(path))):
        with pytest.raises(UsageError, match="not a verdict log"):
            use(path)
    assert path.read_text() == content


def test_clear_errors(path):
    with pytest.raises(UsageError, match="cannot write the verdict log"):
        VerdictLog(path / "inside")
    for line, problem in (('{"guardrail_log": 2}', "line 1 has version 2"), ('{"guardrail_log": 1}', "not a verdict")):
        path.write_text(line)
        with pytest.raises(UsageError, match=problem):
            list(read_log(path))


def test_shadow_then_calibrate_then_enforce(path, cli):
    scoring = Scoring(lambda turn: {"unsafe": int(turn.text) / 1000})
    with Guard(Policy(mode="shadow"), classifier=scoring, on_verdict=VerdictLog(path)) as guard:
        guard.check_many(map(str, range(1000)))
    with path.open("ab") as file:
        file.write(b'{"guardrail_log": 1, "ti')
    status, out, _ = cli("calibrate", path, "--out", path.with_name("policy.toml"))
    assert status == 0, out
    with Guard(Policy.from_file(path.with_name("policy.toml")), classifier=scoring) as guard:
        assert sum(each.reply is not None for each in guard.check_many(map(str, range(1000)))) == 10


def test_each_verdict_is_a_span_in_the_callers_trace(guard, monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    with provider.get_tracer("shop").start_as_current_span("turn") as turn:
        guard.check(MARK)
    span = exporter.get_finished_spans()[0]
    assert (span.name, span.parent.span_id) == ("guardrail.check", turn.context.span_id)
    assert span.attributes["guardrail.category"] == "unsafe" and MARK not in span.to_json()
