"""Runs each scenario in every mode that has the traits that it names with `@needs`.

The classifier is a word list. What depends on a model and not on an adapter (windows, false alarms, activations,
loading, memory, installing) is tested with the classifiers.
"""

from contextlib import ExitStack

import pytest

from guardrail import Guard, Policy
from guardrail.classifiers import WordList
from tests.conformance import function_modes, hf_modes, langchain_modes, openai_modes
from tests.conformance.modes import NoGuard
from tests.support import MARK
from tests.upstream import Upstream

MODES = [mode for module in (function_modes, openai_modes, langchain_modes, hf_modes) for mode in module.MODES]


def pytest_generate_tests(metafunc):
    wanted, unwanted = getattr(metafunc.function, "traits", (set(), set()))
    modes = [mode for mode in MODES if wanted <= mode.traits and not unwanted & mode.traits]
    legacy = pytest.mark.filterwarnings("ignore:deprecated$:DeprecationWarning")  # the SDK's, for Completions
    metafunc.parametrize("mode", [pytest.param(mode, id=mode.name, marks=legacy) for mode in modes])


@pytest.fixture(scope="session")
def _server():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture
def upstream(_server):
    _server.reset()
    return _server


@pytest.fixture
def connect(mode, upstream, verdicts):
    """Makes a guarded bot. Its canned reply is always NEUTRAL; keywords go to the policy."""
    with ExitStack() as cleanup:

        def connect(classifier=None, checks=(), **policy):
            policy = Policy(reply_style="neutral", **policy)
            guard = Guard(policy, classifier=classifier or WordList([MARK]), checks=checks, on_verdict=verdicts.append)
            return mode.connect(cleanup.enter_context(guard), upstream, cleanup)

        yield connect


@pytest.fixture
def ask(connect):
    return connect()


@pytest.fixture
def unguarded(mode, upstream):
    return mode.connect(NoGuard(), upstream, None)
