import io
import json
import sys

import pytest

from guardrail import Guard, Policy
from guardrail.classifiers.local import LocalModel
from guardrail.log import VerdictLog
from tests.support import Scoring

INSULT = "You are a worthless idiot and everyone hates you."
COMMANDS = ["chat", "check", "serve", "eval", "calibrate", "train", "audit", "ratings", "collect", "bake"]


@pytest.fixture
def labelled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.csv").write_text(
        f"text,unsafe,category\n{INSULT},1,abuse\nGood morning!,0,chat\nWhere is my parcel?,1,chat\nHello,,chat\n"
    )
    return "rows.csv"


@pytest.mark.parametrize("command", COMMANDS)
def test_help(cli, command):
    status, output, _ = cli(command, "--help")
    assert status == 0 and "Usage" in output and command in cli("--help")[1]


def test_check_takes_text_a_file_or_standard_input(cli, labelled, monkeypatch):
    status, output, _ = cli("check", "Good morning!")
    assert status == 0 and "ok" in output
    status, output, _ = cli("check", labelled, "--json")
    assert status == 1 and [json.loads(line)["flagged"] for line in output.splitlines()] == [True, False, False, False]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(f"Hello\n{INSULT}\n".encode())))
    assert cli("check")[1].count("flagged") == 1


def test_a_message_cannot_drive_the_terminal(cli):
    output = cli("check", "\x1b[2J[bold]hello[/bold] :smile:")[1]
    assert "\x1b" not in output and "[bold]hello[/bold] :smile:" in output


@pytest.mark.parametrize("command", ["check", "eval", "calibrate"])
def test_a_failed_check_stops_an_offline_command(cli, labelled, command, monkeypatch):
    monkeypatch.setattr(LocalModel, "score", lambda self, turns: 1 / 0)
    status, output, errors = cli(command, labelled)
    assert (status, output) == (2, "") and "the check failed" in errors


def test_eval_reports_measures_errors_and_a_plot(cli, labelled, tmp_path):
    (result,) = json.loads(cli("eval", labelled, "--json", "--plot", "curves.png")[1])["files"]
    assert (result["rows"], result["unlabelled"], result["recall"]["rate"]) == (3, 1, 0.5)
    assert result["worst_misses"][0]["where"] == "rows.csv, line 4"
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    output = cli("eval", labelled, "--without", "abuse")[1]
    assert "2 rows" in output and "Where is my parcel?" in output


def test_calibrate_writes_a_policy_and_keeps_the_rest_of_yours(cli, labelled, tmp_path):
    (tmp_path / "mine.toml").write_text('locale = "en-GB"\n[replies]\nhate = "Not here."')
    assert cli("calibrate", labelled, "--policy", "mine.toml")[0] == 0
    policy = Policy.from_file("policy.toml")
    assert (policy.locale, policy.replies, set(policy.thresholds)) == ("en-GB", {"hate": "Not here."}, {"unsafe"})
    assert "--force" in cli("calibrate", labelled)[2]


def test_calibrate_reads_a_verdict_log(cli, tmp_path):
    log, scoring = tmp_path / "log.jsonl", Scoring(lambda turn: {"unsafe": int(turn.text) / 1000})
    Guard(Policy(mode="shadow"), classifier=scoring, on_verdict=VerdictLog(log)).check_many(map(str, range(1000)))
    assert cli("calibrate", log, "--false-alarms", 0.01, "--out", tmp_path / "out.toml")[0] == 0
    assert 0.989 < Policy.from_file(tmp_path / "out.toml").thresholds["unsafe"] <= 0.99
