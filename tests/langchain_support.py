"""What the LangChain tests share."""

from typing import Any

import httpx
import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, message_chunk_to_message
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI

from guardrail import Guard
from guardrail.checks import Rewrite
from guardrail.classifiers import WordList
from tests.support import MARK


def openai_settings(upstream):
    # Loading the certificate store for each client would take longer than the tests do.
    clients = {
        "http_client": httpx.Client(verify=False, trust_env=False),
        "http_async_client": httpx.AsyncClient(verify=False, trust_env=False),
    }
    return clients | {"base_url": upstream.url, "api_key": "k", "max_retries": 0, "stream_usage": True}


def chat_openai(upstream, **settings):
    return ChatOpenAI(**{"model": "mock"} | openai_settings(upstream) | settings)


class Listener(BaseCallbackHandler):
    """Keeps all that callbacks are told of replies."""

    def __init__(self):
        self.heard = []

    def hear(self, *args, **kwargs):
        self.heard.append((args, {key: value for key, value in kwargs.items() if key != "inputs"}))

    on_llm_new_token = on_llm_end = on_llm_error = on_chain_end = on_chain_error = on_stream_event = hear


class Scripted(BaseChatModel):
    """Says the given chunks, for the shapes that other providers than OpenAI use."""

    chunks: list[Any]
    asked: list[Any] = []

    @property
    def _llm_type(self):
        return "scripted"

    def _stream(self, messages, stop=None, run_manager=None, **_):
        self.asked.append(messages)
        for chunk in self.chunks:
            message = chunk.model_copy() if isinstance(chunk, AIMessageChunk) else AIMessageChunk(chunk)
            yield ChatGenerationChunk(message=message)

    def _generate(self, messages, stop=None, run_manager=None, **_):
        message = merged(chunk.message for chunk in self._stream(messages))
        return ChatResult(generations=[ChatGeneration(message=message_chunk_to_message(message))])


def merged(chunks):
    first, *rest = chunks
    return first + rest if rest else first


def whole(model, chat="Hi"):
    return model.invoke(chat)


def streamed(model, chat="Hi"):
    return merged(model.stream(chat))


both_ways = pytest.mark.parametrize("ask", [whole, streamed])


def track(order: str) -> str:
    """Find a parcel."""
    return f"{order} is in Leeds"


class _Masking:
    roles = ("user", "assistant")
    streams = True

    def check(self, case):
        return Rewrite(case.text.replace("secret", "***"))


def masking():
    """A guard that also rewrites the word "secret"."""
    return Guard(classifier=WordList([MARK]), checks=[_Masking()])
