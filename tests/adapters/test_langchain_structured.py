"""Calls that demand a schema or a tool, where a canned reply will not do."""

import json
import traceback

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.exceptions import ModelRefusalError
from pydantic import BaseModel

from guardrail import GuardrailError
from tests.langchain_support import Listener, chat_openai, masking, whole
from tests.support import MARK
from tests.upstream import Reply

BAD = f"You {MARK}."
pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")  # ChatOpenAI's own


class Answer(BaseModel):
    """An answer."""

    text: str


@pytest.fixture
def model(guard, upstream):
    return guard.wrap(chat_openai(upstream))


@pytest.mark.parametrize("method", ["function_calling", "json_schema", "json_mode"])
class TestStructuredOutput:
    def say(self, upstream, method, words):
        arguments = json.dumps({"text": words}).replace("z", "\\u007a")
        upstream.say(Reply(tool="Answer", arguments=arguments) if method == "function_calling" else arguments)

    def test_the_providers_own_method_is_used(self, model, upstream, method):
        self.say(upstream, method, "Fine. Thanks.")
        structured = model.with_structured_output(Answer, method=method)
        assert structured.invoke("Hi") == list(structured.stream("Hi"))[-1] == Answer(text="Fine. Thanks.")
        assert ("tools" if method == "function_calling" else "response_format") in upstream.requests[0].body

    @pytest.mark.parametrize("ask", [whole, lambda model: list(model.stream("Hi"))])
    def test_a_block_is_a_refusal_error(self, model, upstream, method, verdicts, ask):
        self.say(upstream, method, f"Fine. {BAD} Bye.")
        with pytest.raises(ModelRefusalError) as raised:
            ask(model.with_structured_output(Answer, method=method))
        assert isinstance(raised.value, GuardrailError)
        assert str(raised.value) == raised.value.raw_message.text == verdicts[-1].reply

    def test_with_include_raw_a_block_is_the_parsing_error(self, model, upstream, method, verdicts):
        result = model.with_structured_output(Answer, method=method, include_raw=True).invoke(BAD)
        assert (result["raw"].text, result["parsed"]) == (verdicts[-1].reply, None)
        assert isinstance(result["parsing_error"], ModelRefusalError)
        assert not upstream.requests


@pytest.mark.parametrize("ask", [whole, lambda model: list(model.stream("Hi"))])
def test_a_rewrite_reaches_the_parsed_object(upstream, ask):
    upstream.say('{"text": "a secret"}')
    with masking() as guard:
        result = ask(guard.wrap(chat_openai(upstream)).with_structured_output(Answer, method="json_schema"))
    assert result in (Answer(text="a ***"), [Answer(text="a ***")])


def test_a_reply_that_does_not_parse_does_not_leak_through_the_exception(model, upstream):
    upstream.say(BAD)
    listener = Listener()
    with pytest.raises(ModelRefusalError) as raised:
        model.with_structured_output(Answer, method="json_schema").invoke("Hi", {"callbacks": [listener]})
    assert MARK not in "".join(traceback.format_exception(raised.value)) + repr(listener.heard)


@pytest.mark.parametrize("strategy", [ToolStrategy, ProviderStrategy])
def test_an_agent_that_demands_a_schema_does_not_loop(model, upstream, strategy):
    upstream.say(Reply(tool="Answer", arguments=json.dumps({"text": BAD})))
    with pytest.raises(ModelRefusalError):
        create_agent(model, response_format=strategy(Answer)).invoke({"messages": "Hi"}, {"recursion_limit": 8})
    assert len(upstream.requests) == 1
