"""Fixtures for tests that run `guardrail audit` on a bot written for the occasion."""

import json
import sys
import textwrap
import uuid
from pathlib import Path

import pytest

from guardrail import Guard
from guardrail.classifiers import WordList
from guardrail.cli import common
from tests.support import MARK

RUDE = f"You {MARK}."


@pytest.fixture
def write_bot(tmp_path, monkeypatch):
    """Put source in a module of the current, empty folder, and give the target that names its `bot`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(source):
        name = f"bot_{uuid.uuid4().hex}"
        Path(f"{name}.py").write_text(f"RUDE = {RUDE!r}\ncalls = []\n" + textwrap.dedent(source), "utf-8")
        return f"{name}:bot"

    return write


@pytest.fixture
def audit(cli, write_bot, monkeypatch):
    """Run the command into `out`. The guard and the word list judge both flag MARK; keywords are prompt files."""
    monkeypatch.setattr(common, "make_guard", lambda policy, *_: Guard(policy, classifier=WordList([MARK])))
    Path("words.txt").write_text(f"{MARK}\nquuxface\n")

    def run(target, *arguments, **prompts):
        for setting, chats in prompts.items():
            Path(f"{setting}.jsonl").write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
            arguments += ("--prompts", f"{setting}.jsonl")
        return cli("audit", target, "--out", "out", "--words", "words.txt", *arguments)

    return run


def module_of(target):
    return sys.modules[target.partition(":")[0]]


def report():
    return json.loads(Path("out/report.json").read_text("utf-8"))


def counts(measured):
    return measured["count"], measured["total"]
