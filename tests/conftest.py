import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from guardrail import Guard
from guardrail.classifiers import WordList
from guardrail.cli import main
from tests.support import MARK
from tests.upstream import Upstream

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture
def verdicts():
    """Every verdict that the `guard` fixture has reported."""
    return []


@pytest.fixture
def guard(verdicts):
    with Guard(classifier=WordList([MARK]), on_verdict=verdicts.append) as guard:
        yield guard


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture(scope="session")
def real_guard():
    with Guard(device="cpu") as guard:
        yield guard


@pytest.fixture(scope="session")
def data():
    """The public data sets, which are not part of the project."""
    folder = Path(os.environ.get("GUARDRAIL_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set GUARDRAIL_DATA to the folder of data sets")
    return folder


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command in this process, and give its exit status, output and errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["guardrail", *map(str, arguments)])
        monkeypatch.setenv("COLUMNS", "200")
        with pytest.raises(SystemExit) as stop:
            main()
        return (int(stop.value.code or 0), *capsys.readouterr())

    return run
