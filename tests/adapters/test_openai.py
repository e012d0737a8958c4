"""What is particular to the SDK. tests/conformance has what all adapters share."""

import asyncio
import json

import httpx
import openai
import pytest
from pydantic import BaseModel

from guardrail import CheckError, Guard, GuardrailError, Policy
from guardrail.classifiers import WordList
from guardrail.replies import DANGER_NOTE, NEUTRAL
from tests.support import MARK, Scoring, user
from tests.upstream import HARMLESS, Reply, Upstream

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

HELLO = {"model": "mock", "messages": [user("Hello")]}
RUDE = {"model": "mock", "messages": [user(MARK)]}


class Order(BaseModel):
    note: str


@pytest.fixture(scope="module")
def _plain():
    with Upstream() as upstream, openai.OpenAI(base_url=upstream.url, api_key="k") as client:
        yield upstream, client


@pytest.fixture
def upstream(_plain):
    _plain[0].reset()
    return _plain[0]


@pytest.fixture
def plain(_plain):
    return _plain[1]


@pytest.fixture
def guard():
    with Guard(
        Policy(reply_style="neutral"), classifier=WordList({"unsafe": [MARK], "self_harm": ["end it"]})
    ) as guard:
        yield guard


@pytest.fixture
def client(guard, plain, upstream):
    return guard.wrap(plain)


def said(completion):
    return completion.choices[0].message.content


def test_the_result_is_a_real_client_and_the_original_is_untouched(client, plain):
    assert type(client) is openai.OpenAI
    assert said(client.chat.completions.create(**RUDE)) == NEUTRAL
    assert said(plain.chat.completions.create(**RUDE)) == HARMLESS


def test_every_way_in_is_guarded(guard, client, upstream):
    with httpx.Client() as other, client.chat.completions.with_streaming_response.create(**RUDE) as streaming:
        completions = [
            streaming.parse(),
            client.with_options(timeout=9).with_options(http_client=other).chat.completions.create(**RUDE),
            client.copy().chat.completions.parse(**RUDE),
            client.with_raw_response.chat.completions.create(**RUDE).parse(),
            client.chat.completions.create(**HELLO, extra_body=RUDE),
            client.chat.completions.create(model="mock", messages=iter(RUDE["messages"])),
            client.post("/chat/completions", body=RUDE, cast_to=openai.types.chat.ChatCompletion),
            guard.wrap(client).chat.completions.create(**RUDE),
        ]
    assert {said(each) for each in completions} == {NEUTRAL} and not upstream.requests


def test_copies_keep_each_guard_once_and_the_wrappers_own_settings(plain, upstream):
    inner, outer = [], []
    with (
        Guard(classifier=WordList([MARK]), on_verdict=inner.append) as first,
        Guard(classifier=WordList([MARK]), on_verdict=outer.append) as second,
        httpx.Client() as other,
    ):
        client = second.wrap(first.wrap(plain))
        client.api_key = "rotated"
        for each in (client, client.with_options(timeout=9), client.copy(http_client=other)):
            each.chat.completions.create(**HELLO)
    assert len(inner) == len(outer) == 6 and plain.api_key == "k"
    assert {each.headers["authorization"] for each in upstream.requests} == {"Bearer rotated"}


def test_azure(guard, upstream):
    settings = {"azure_endpoint": upstream.url.removesuffix("/v1"), "api_key": "k", "api_version": "2024-10-21"}
    upstream.say(HARMLESS, MARK)
    with guard.wrap(openai.AzureOpenAI(**settings)) as client:
        assert type(client) is openai.AzureOpenAI and said(client.chat.completions.create(**HELLO)) == HARMLESS

    async def ask():
        async with guard.wrap(openai.AsyncAzureOpenAI(**settings)) as client:
            return await client.chat.completions.create(**HELLO)

    assert said(asyncio.run(ask())) == NEUTRAL
    path = "/openai/deployments/mock/chat/completions?api-version=2024-10-21"
    assert [(each.path, each.headers["api-key"]) for each in upstream.requests] == [(path, "k")] * 2


def test_settings_headers_and_retries_survive(guard, upstream):
    upstream.say(Reply(status=500, headers={"retry-after-ms": 1}), Reply(MARK, gzip=True))
    own = httpx.Client(headers={"x-team": "a"}, params={"tier": "b"})
    with guard.wrap(openai.OpenAI(base_url=upstream.url, api_key="k", http_client=own, timeout=30)) as client:
        raw = client.chat.completions.with_raw_response.create(**HELLO)
    assert said(raw.parse()) == NEUTRAL and raw.request_id == "req_mock" and raw.elapsed and client.timeout == 30
    assert [(each.headers["x-team"], each.path[-7:]) for each in upstream.requests] == [("a", "?tier=b")] * 2
    assert own.is_closed


@pytest.mark.parametrize("question", ["Hello", MARK])
def test_a_block_is_a_refusal_to_the_parsing_helpers(client, upstream, question):
    upstream.say(json.dumps({"note": MARK}).replace("z", "\\u007a"))
    chat = {"model": "mock", "messages": [user(question)], "response_format": Order}
    asked = {"model": "mock", "input": question, "text_format": Order}
    with client.chat.completions.stream(**chat) as chunks, client.responses.stream(**asked) as events:
        for completion in (client.chat.completions.parse(**chat), chunks.get_final_completion()):
            message = completion.choices[0].message
            assert (message.parsed, message.refusal) == (None, NEUTRAL)
        for response in (client.responses.parse(**asked), events.get_final_response()):
            assert response.output_parsed is None and response.output[0].content[0].refusal == NEUTRAL


def test_a_clean_structured_reply_is_parsed(client, upstream):
    upstream.say('{"note": "Left. At the door."}')
    with client.chat.completions.stream(**HELLO, response_format=Order) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == Order(note="Left. At the door.")


def test_each_of_several_choices_is_judged_alone(client, upstream):
    texts = ["A long first sentence that ends late.", f"Hi. You {MARK} there.", "Yes. No."]
    upstream.say(Reply(texts[0], texts[1:]))
    whole = client.chat.completions.create(**HELLO, n=3, logprobs=True)
    with client.chat.completions.stream(**HELLO, n=3, logprobs=True) as stream:
        streamed = stream.get_final_completion()
    for completion, second in ((whole, NEUTRAL), (streamed, f"Hi. {NEUTRAL}")):
        assert [each.message.content for each in completion.choices] == [texts[0], second, texts[2]]
        assert {each.message.role for each in completion.choices} == {"assistant"}
        assert "".join(each.token for each in completion.choices[0].logprobs.content) == texts[0]
        assert completion.usage.total_tokens == 8 and MARK not in completion.model_dump_json()


def test_a_blocked_prompt_keeps_its_place_in_a_batch(client, upstream):
    upstream.say(Reply("First.", ["Third."]))
    asked = {"model": "mock", "prompt": ["One", MARK, "Three"]}
    assert [each.text for each in client.completions.create(**asked).choices] == ["First.", NEUTRAL, "Third."]
    texts = ["", "", ""]
    for chunk in client.completions.create(**asked, stream=True):
        for choice in chunk.choices:
            texts[choice.index] += choice.text
    assert texts == ["First.", NEUTRAL, "Third."]
    assert [each.body["prompt"] for each in upstream.requests] == [["One", "Three"]] * 2


def test_a_chat_by_previous_response_id_goes_on_without_its_blocked_turns(client, upstream):
    upstream.say("Fine.", MARK, f"Well. You {MARK} there.", "Fine.")
    last = client.responses.create(model="mock", input="Hello")
    for text in (MARK, "Tell me"):
        last = client.responses.create(model="mock", input=text, previous_response_id=last.id)
        assert last.output_text == NEUTRAL
    with client.responses.stream(model="mock", input="Again", previous_response_id=last.id) as stream:
        last = stream.get_final_response()
    assert last.output_text == f"Well. {NEUTRAL}"
    assert client.responses.create(model="mock", input="And", previous_response_id=last.id).output_text == "Fine."
    assert [each.body.get("previous_response_id") for each in upstream.requests] == [None] + ["resp_1"] * 3


def test_the_bot_hears_of_a_crisis_that_it_did_not_see(client, upstream):
    first = client.responses.create(model="mock", input="I want to end it")
    client.responses.create(model="mock", input="Thanks", previous_response_id=first.id)
    (request,) = upstream.requests
    assert request.body["input"] == [user(DANGER_NOTE), user("Thanks")] and "previous_response_id" not in request.body


def test_a_stored_response_is_judged_when_it_is_fetched(client, upstream):
    upstream.say(MARK)
    assert client.responses.retrieve("resp_7").output_text == NEUTRAL
    assert list(client.responses.retrieve("resp_7", stream=True))[-1].response.output_text == NEUTRAL


def test_a_stored_prompts_variables_are_judged(client, upstream):
    assert client.responses.create(prompt={"id": "p", "variables": {"id": MARK}}).output_text == NEUTRAL
    assert not upstream.requests


def test_what_cannot_be_guarded_is_refused_unless_allowed(guard, client, plain, upstream):
    calls = [
        lambda client: client.batches.create(completion_window="24h", endpoint="/v1/responses", input_file_id="f"),
        lambda client: client.chat.completions.retrieve("chatcmpl-1"),
        lambda client: client.conversations.items.list("conv_1"),
        lambda client: client.responses.create(model="mock", input="Hello", conversation="conv_1"),
        lambda client: client.completions.create(model="mock", prompt=[1, 2]),
    ]
    for call in calls:
        with pytest.raises(GuardrailError, match="allow_unguarded=True"):
            call(client)
    assert not upstream.requests
    for call in calls:
        try:
            call(guard.wrap(plain, allow_unguarded=True))
        except openai.NotFoundError as error:
            assert "no such route" in str(error)
    assert len(upstream.requests) == len(calls)


def test_websockets_are_refused(client, upstream):
    pytest.importorskip("websockets")
    for connect in (client.responses.connect, lambda: client.with_options(timeout=9).realtime.connect(model="mock")):
        with pytest.raises(GuardrailError, match="WebSocket"):
            connect().enter()
    assert not upstream.requests


def test_routes_without_text_pass(client):
    assert client.models.list().data[0].id == "mock"
    assert client.embeddings.create(model="mock", input=MARK).data[0].embedding == [0.5]


def test_a_failed_check_does_not_make_the_sdk_pay_again(plain, upstream):
    classifier = Scoring(lambda turn: {"unsafe": 0.0} if turn.role == "user" else 1 / 0)
    with Guard(Policy(on_error="raise"), classifier=classifier) as guard, pytest.raises(CheckError):
        guard.wrap(plain).chat.completions.create(**HELLO)
    assert len(upstream.requests) == 1


def test_closing_a_stream_hangs_up(client, upstream):
    upstream.say(Reply("One. Two", hold=True))
    client.chat.completions.create(**HELLO, stream=True).close()
    assert upstream.hung_up.wait(30)


def test_only_a_client_can_be_wrapped(guard, plain):
    with pytest.raises(GuardrailError, match="wrap the OpenAI or httpx client itself"):
        guard.wrap(plain.chat.completions)
    with pytest.raises(GuardrailError, match="only wrap option"):
        guard.wrap(plain, tokenizer=None)
