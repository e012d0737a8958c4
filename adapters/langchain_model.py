"""A chat model that guards another."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.exceptions import ModelRefusalError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import UsageMetadata, add_usage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableParallel, RunnableSequence, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from pydantic import Field

from guardrail.adapters.langchain_isolation import Isolation
from guardrail.adapters.langchain_messages import (
    accounting,
    blocked_or_raised,
    canned,
    decided,
    forward,
    read,
    read_reply,
)
from guardrail.adapters.langchain_stream import Relay
from guardrail.errors import GuardrailError, UnsupportedError
from guardrail.exchange import Exchange, admit
from guardrail.judge import Judge
from guardrail.steps import Steps, aiterate, arun, iterate, run
from guardrail.verdict import Verdict

Refuse = Callable[[AIMessage], AIMessage]
_ISOLATION = Isolation(hooks=True)


class BlockedError(GuardrailError, ModelRefusalError):
    """A turn was blocked where the caller demands a tool call or a schema. `raw_message` is the canned reply."""


class GuardedChatModel(BaseChatModel):
    inner: BaseChatModel = Field(repr=False, exclude=True)
    judge: Judge = Field(repr=False, exclude=True)
    refuse: Refuse | None = Field(None, repr=False, exclude=True)
    """What becomes of a canned message, where prose will not do."""
    streaming: bool = False

    def __getattr__(self, name: str) -> Any:
        """Plain settings are the inner model's: `create_agent` reads `model_name`. Its clients are not offered."""
        inner = self.__dict__.get("inner")
        if not name.startswith("_") and isinstance(value := getattr(inner, name, ...), str | int | float | None):
            return value
        return super().__getattr__(name)  # type: ignore[misc]

    @property
    def _llm_type(self) -> str:
        return self.inner._llm_type

    def _get_invocation_params(self, stop: list[str] | None = None, **kwargs: Any) -> dict[str, Any]:
        return self.inner._get_invocation_params(stop, **kwargs)

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> Any:
        return self.inner._get_ls_params(stop, **kwargs)

    def _combine_llm_outputs(self, outputs: list[dict[str, Any] | None], /) -> dict[str, Any]:
        return self.inner._combine_llm_outputs([output for output in outputs if output])

    def get_token_ids(self, text: str) -> list[int]:
        return self.inner.get_token_ids(text)

    def get_num_tokens(self, text: str) -> int:
        return self.inner.get_num_tokens(text)

    def get_num_tokens_from_messages(self, *args: Any, **kwargs: Any) -> int:
        return self.inner.get_num_tokens_from_messages(*args, **kwargs)

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[Any, AIMessage]:
        refuse = _raise if demands_structure(kwargs) else self.refuse
        return self._inside(self.inner.bind_tools(tools, **kwargs), refuse)

    def with_structured_output(self, *args: Any, **kwargs: Any) -> Runnable[Any, Any]:
        # The inherited method would ignore the provider's own ways, such as method="json_schema".
        refuse = _as_refusal if kwargs.get("include_raw") else _raise
        return self._inside(self.inner.with_structured_output(*args, **kwargs), refuse)

    def _generate(self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kw: Any) -> Any:
        return run(self._reply(messages, kw | {"stop": stop}))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kw: Any
    ) -> Any:
        return await arun(self._reply(messages, kw | {"stop": stop}))

    def _stream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kw: Any
    ) -> Iterator[Any]:
        return iterate(self._chunks(messages, kw | {"stop": stop}))

    def _astream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kw: Any
    ) -> AsyncIterator[Any]:
        return aiterate(self._chunks(messages, kw | {"stop": stop}))

    def _reply(self, messages: list[BaseMessage], options: dict[str, Any]) -> Steps[ChatResult]:
        exchange = yield from admit(self.judge, [read(message) for message in messages])
        refuse = self._refuser(options) or (lambda message: message)
        if exchange.verdict and exchange.refusal is not None:
            return _only(refuse(canned(exchange.verdict)))
        spent: UsageMetadata | None = None
        while True:
            result, verdicts = yield from self._attempt(exchange, forward(exchange, messages), options)
            first = result.generations[0].message
            if spent and isinstance(first, AIMessage):
                first.usage_metadata = add_usage(spent, first.usage_metadata)
            if not any(map(exchange.again, verdicts)):
                break
            spent = getattr(first, "usage_metadata", None)
        for generation, verdict in zip(result.generations, verdicts, strict=True):
            if verdict.reply is not None and isinstance(generation.message, AIMessage):
                generation.message = refuse(generation.message)
                result.llm_output = result.llm_output and accounting(result.llm_output)
        return result

    def _attempt(
        self, exchange: Exchange, chat: list[BaseMessage], options: dict[str, Any]
    ) -> Steps[tuple[ChatResult, list[Verdict]]]:
        try:
            result = yield _ISOLATION.call(
                lambda: self.inner.generate([chat], **options), lambda: self.inner.agenerate([chat], **options)
            )
        except Exception as error:
            verdict = yield from blocked_or_raised(exchange, error)
            return _only(canned(verdict)), [verdict]
        generations, verdicts = [], []
        for generation in result.generations[0]:
            said = read_reply(generation.message)
            shown, verdict = yield from exchange.review(said.text, said.aside)
            info = generation.generation_info if shown == said.text and verdict.reply is None else None
            generations.append(
                ChatGeneration(message=decided(generation.message, shown, verdict), generation_info=info)
            )
            verdicts.append(verdict)
        return ChatResult(generations=generations, llm_output=result.llm_output), verdicts

    def _chunks(self, messages: list[BaseMessage], options: dict[str, Any]) -> Steps[None]:
        exchange = yield from admit(self.judge, [read(message) for message in messages])
        relay = Relay(exchange, lambda chunk: ChatGenerationChunk(message=chunk), self._refuser(options))
        if exchange.verdict and exchange.refusal is not None:
            return (yield from relay.refusal(exchange.verdict))
        chat = forward(exchange, messages)
        stream = yield _ISOLATION.open(
            lambda: self.inner.stream(chat, **options), lambda: self.inner.astream(chat, **options)
        )
        yield from relay.run(stream)

    def _refuser(self, options: Mapping[str, Any]) -> Refuse | None:
        return self.refuse or (_raise if demands_structure(options) else None)

    def _inside(self, built: Runnable[Any, Any], refuse: Refuse | None) -> Runnable[Any, Any]:
        """What the inner model built round itself, with this guard in the model's place."""

        def guarded(model: BaseChatModel) -> BaseChatModel:
            return self.model_copy(update={"inner": model, "refuse": refuse})

        if (result := replace_models(built, guarded, parsed=True)) is None:
            raise UnsupportedError(
                f"cannot find the model in the {type(built).__name__} that {type(self.inner).__name__} built"
            )
        return result


def guard_model(judge: Judge, model: BaseChatModel) -> GuardedChatModel:
    copied: dict[str, Any] = {
        name: getattr(model, name) for name in ("tags", "metadata", "profile", "disable_streaming")
    }
    if "streaming" in model.model_fields_set:
        copied["streaming"] = bool(getattr(model, "streaming", False))
    if type(model)._stream is BaseChatModel._stream and type(model)._astream is BaseChatModel._astream:
        copied["disable_streaming"] = True
    # The inner model has the cache. Here it would replay a reply without judging it under today's policy.
    return GuardedChatModel(inner=model, judge=judge, name=model.get_name(), cache=False, output_version=None, **copied)


def replace_models(
    runnable: Runnable[Any, Any], replace: Callable[[BaseChatModel], BaseChatModel], *, parsed: bool = False
) -> Runnable[Any, Any] | None:
    """A copy of a bound, retried or backed-up chat model with each model replaced; None for anything else.

    With `parsed`, a parser may follow the model, as `with_structured_output` arranges it.
    """

    def within(part: Runnable[Any, Any]) -> Any:
        return replace_models(part, replace, parsed=parsed)

    if isinstance(runnable, BaseChatModel):
        return replace(runnable)
    update: dict[str, Any]
    if isinstance(runnable, RunnableBindingBase):
        parts = [within(runnable.bound)]
        update = {"bound": parts[0]}
    elif isinstance(runnable, RunnableWithFallbacks):
        parts = [within(part) for part in runnable.runnables]
        update = {"runnable": parts[0], "fallbacks": parts[1:]}
    elif parsed and isinstance(runnable, RunnableSequence):
        parts = [within(runnable.first)]
        update = {"first": parts[0]}
    elif parsed and isinstance(runnable, RunnableParallel):
        parts = [within(part) for part in runnable.steps__.values()]
        update = {"steps__": dict(zip(runnable.steps__, parts, strict=True))}
    else:
        return None
    return None if any(part is None for part in parts) else runnable.model_copy(update=update)


def demands_structure(options: Mapping[str, Any]) -> bool:
    choice, form = options.get("tool_choice"), options.get("response_format")
    if isinstance(choice, Mapping):
        choice = choice.get("mode") or choice.get("type") or next(iter(choice), None)
    return bool(choice and choice not in ("auto", "none")) or bool(form and form != {"type": "text"})


def _raise(message: AIMessage) -> AIMessage:
    # An agent that has forced a tool call asks again for ever if it gets prose, or even a refusal block.
    raise BlockedError(str(message.text), raw_message=message)


def _as_refusal(message: AIMessage) -> AIMessage:
    """LangChain's parsers turn a refusal block into the `parsing_error` of `include_raw=True`."""
    text = str(message.text)
    blocks = [{"type": "text", "text": text}, {"type": "refusal", "refusal": text}]
    return message.model_copy(update={"content": blocks})


def _only(message: AIMessage) -> ChatResult:
    return ChatResult(generations=[ChatGeneration(message=message)])
