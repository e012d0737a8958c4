"""Guard a runnable that is not a chat model: a chain, a text model, a lambda or a graph without memory."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, Literal, NoReturn, get_args

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, convert_to_messages
from langchain_core.prompt_values import ChatPromptValue, PromptValue, StringPromptValue
from langchain_core.runnables import Runnable, RunnableConfig

from guardrail.adapters.langchain_isolation import Isolation, closable, settings_of
from guardrail.adapters.langchain_messages import blocked_or_raised, canned, decided, forward, read, read_reply, strings
from guardrail.adapters.langchain_model import demands_structure
from guardrail.adapters.langchain_stream import Relay
from guardrail.errors import UnsupportedError
from guardrail.exchange import Exchange, admit
from guardrail.history import screen
from guardrail.judge import Judge
from guardrail.messages import Message
from guardrail.steps import Steps, aiterate, arun, iterate, run
from guardrail.verdict import Verdict

ADVICE = "wrap the chat model inside it instead: guard.wrap(model)"
Form = Literal["text", "message", "list", "state"]
_ISOLATION = Isolation(hooks=False)


class GuardedRunnable(Runnable[Any, Any]):
    def __init__(self, judge: Judge, inner: Runnable[Any, Any]) -> None:
        self.name = inner.get_name()
        self._judge, self._inner = judge, inner
        # A refusal takes the form that the runnable declares, or that its result last had.
        self._form = _declared_form(inner)

    @property
    def InputType(self) -> Any:
        return self._inner.InputType

    @property
    def OutputType(self) -> Any:
        return self._inner.OutputType

    @property
    def config_specs(self) -> Any:
        return self._inner.config_specs

    def bind_tools(self, *args: Any, **kwargs: Any) -> GuardedRunnable:
        """For a model that is chosen at run time, as `init_chat_model` and `configurable_fields` make them."""
        if not hasattr(self._inner, "bind_tools") or demands_structure(kwargs):
            raise UnsupportedError(f"these tools cannot be bound to a guarded {type(self._inner).__name__}; {ADVICE}")
        return GuardedRunnable(self._judge, self._inner.bind_tools(*args, **kwargs))

    def with_structured_output(self, *_: Any, **__: Any) -> NoReturn:
        raise UnsupportedError(f"a guarded {type(self._inner).__name__} gives only text or messages; {ADVICE}")

    def get_input_schema(self, config: RunnableConfig | None = None) -> Any:
        return self._inner.get_input_schema(config)

    def get_output_schema(self, config: RunnableConfig | None = None) -> Any:
        return self._inner.get_output_schema(config)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        def reply(value: Any, run_manager: Any, config: RunnableConfig) -> Any:
            return run(self._reply(value, settings_of(config), kwargs))

        return self._call_with_config(reply, input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        async def reply(value: Any, run_manager: Any, config: RunnableConfig) -> Any:
            return await arun(self._reply(value, settings_of(config), kwargs))

        return await self._acall_with_config(reply, input, config)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        def chunks(_: Any, run_manager: Any, config: RunnableConfig) -> Iterator[Any]:
            return iterate(self._chunks(input, settings_of(config), kwargs))

        yield from self._transform_stream_with_config(iter([input]), chunks, config)

    async def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        async def inputs() -> AsyncIterator[Any]:
            yield input

        def chunks(_: Any, run_manager: Any, config: RunnableConfig) -> AsyncIterator[Any]:
            return aiterate(self._chunks(input, settings_of(config), kwargs))

        stream: Any = self._atransform_stream_with_config(inputs(), chunks, config)
        async with aclosing(stream):
            async for chunk in stream:
                yield chunk

    def _reply(self, value: Any, config: RunnableConfig, kwargs: dict[str, Any]) -> Steps[Any]:
        request = _Request(value)
        exchange = yield from admit(self._judge, request.turns)
        if exchange.verdict and exchange.refusal is not None:
            return self._refusal(request, exchange.verdict)
        sent = yield from request.forward(exchange)
        while True:
            try:
                output = yield _ISOLATION.call(
                    lambda: self._inner.invoke(sent, config, **kwargs),
                    lambda: self._inner.ainvoke(sent, config, **kwargs),
                )
            except Exception as error:
                return self._refusal(request, (yield from blocked_or_raised(exchange, error)))
            result, verdict = yield from self._review(exchange, request, output)
            if not exchange.again(verdict):
                return result

    def _review(self, exchange: Exchange, request: _Request, output: Any) -> Steps[tuple[Any, Verdict]]:
        self._form = form = _form_of(output)
        if form == "text":
            shown, verdict = yield from exchange.review(output)
            return output if shown == output else shown, verdict
        messages = [output] if form == "message" else _messages(output if form == "list" else output["messages"])
        state = dict(output) if form == "state" else {}
        echoed = len(kept := exchange.scene.history[: len(request.items)])
        if form == "message" or not 0 < echoed < len(messages) or list(map(read, messages[:echoed])) != list(kept):
            echoed = 0
        *steps, reply = messages[echoed:]
        others = [item for key, item in state.items() if key != "messages" and item != request.fields.get(key)]
        said = read_reply(reply)
        aside = [said.aside, *(read(step).judged for step in steps), *strings(others)]
        shown, verdict = yield from exchange.review(said.text, "\n".join(filter(None, aside)))
        if verdict.reply is not None:
            return self._refusal(request, verdict, reply), verdict
        reply = decided(reply, shown, verdict)
        if form == "message":
            return reply, verdict
        # Turns that the bot was not shown go back in, so that the caller's positions hold.
        earlier = request.messages if echoed and exchange.edits else messages[:echoed]
        messages = [*earlier, *steps, reply]
        return state | {"messages": messages} if form == "state" else messages, verdict

    def _refusal(self, request: _Request, verdict: Verdict, blocked: BaseMessage | None = None) -> Any:
        message = canned(verdict, blocked)
        return {
            "text": verdict.reply,
            "message": message,
            "list": [message],
            "state": request.fields | {"messages": [*request.messages, message]},
        }[self._form or request.likely_form]

    def _chunks(self, value: Any, config: RunnableConfig, kwargs: dict[str, Any]) -> Steps[None]:
        if _is_graph(self._inner):
            raise UnsupportedError(f"a graph's streams cannot be guarded from outside; {ADVICE}")
        request = _Request(value)
        exchange = yield from admit(self._judge, request.turns)
        form = self._form or request.likely_form

        def message_of(item: Any) -> BaseMessage:
            nonlocal form
            if item is None:
                return AIMessageChunk(content="")
            if not isinstance(item, str | BaseMessage):
                raise UnsupportedError(f"the runnable streamed {type(item).__name__}, not text or messages; {ADVICE}")
            self._form = form = _form_of(item)
            return AIMessageChunk(content=str(item)) if isinstance(item, str) else item

        relay = Relay(exchange, lambda chunk: (str(chunk.text) or None) if form == "text" else chunk)
        if exchange.verdict and exchange.refusal is not None:
            return (yield from relay.refusal(exchange.verdict))
        sent = yield from request.forward(exchange)
        stream = yield _ISOLATION.open(
            lambda: closable(partial(self._inner.stream, sent, **kwargs), config),
            lambda: self._inner.astream(sent, config, **kwargs),
        )
        yield from relay.run(stream, message_of)


class _Request:
    """An input as a chat. In a dictionary, a list is the history and the strings are, together, the user's turn."""

    def __init__(self, value: Any) -> None:
        self._value = value
        self.fields: dict[str, Any] = dict(value) if isinstance(value, Mapping) else {}
        self._texts = [key for key, item in self.fields.items() if isinstance(item, str) and key != "messages"]
        plain = str | int | float | None
        chats = [
            key for key, item in self.fields.items() if key == "messages" or (not isinstance(item, plain) and item)
        ]
        if len(chats) > 1:
            raise UnsupportedError(f"cannot tell which of {chats} holds the messages; {ADVICE}")
        self._key = chats[0] if chats else None
        self._chat = value if not isinstance(value, Mapping) else value[self._key] if chats else []
        self.items = self._chat.to_messages() if isinstance(self._chat, PromptValue) else _listed(self._chat)
        self.messages = _messages(self.items)
        self.turns = [read(message) for message in self.messages]
        if self._texts:
            self.turns.append(Message("user", "\n".join(self.fields[key] for key in self._texts)))
        self.likely_form: Form = "text" if isinstance(value, str) else "message"

    def forward(self, exchange: Exchange) -> Steps[Any]:
        if not exchange.edits:
            return self._value
        chat: Any = forward(exchange, self.items)
        if isinstance(self._chat, StringPromptValue):
            chat = StringPromptValue(text=chat[0].text)
        elif isinstance(self._chat, PromptValue):
            chat = ChatPromptValue(messages=chat)
        elif self.items and self.items[0] is self._chat:
            (chat,) = chat
        if not isinstance(self._value, Mapping):
            return chat
        fields = self.fields | ({} if self._key is None else {self._key: chat})
        if len(self.items) in exchange.edits:
            for key in self._texts:
                alone = yield from screen(exchange.judge, [Message("user", fields[key])])
                fields[key] = alone.edits.get(0, fields[key])
        return fields


def _listed(chat: Any) -> Sequence[Any]:
    pair = isinstance(chat, tuple) and len(chat) == 2 and isinstance(chat[0], str)
    return chat if isinstance(chat, list | tuple) and not pair else [chat]


def _messages(items: Sequence[Any]) -> list[BaseMessage]:
    try:
        return convert_to_messages(items)
    except (ValueError, NotImplementedError, TypeError, KeyError):
        pass  # its message quotes the text, so it is not chained
    kinds = ", ".join(sorted({type(item).__name__ for item in items}))
    raise UnsupportedError(f"expected text or messages, got {kinds}; {ADVICE}")


def _form_of(output: Any) -> Form:
    if isinstance(output, str):
        return "text"
    if isinstance(output, BaseMessage):
        return "message"
    if isinstance(output, list) and output and all(isinstance(item, BaseMessage) for item in output):
        return "list"
    if isinstance(output, Mapping) and isinstance(output.get("messages"), list) and output["messages"]:
        return "state"
    raise UnsupportedError(f"the runnable gave {type(output).__name__}, not text or messages; {ADVICE}")


def _declared_form(runnable: Runnable[Any, Any]) -> Form | None:
    if _is_graph(runnable):
        return "state"
    with suppress(TypeError):  # a runnable need not declare its type
        kinds = [runnable.OutputType]
        if kinds == [str]:
            return "text"
        while kinds:
            if (kind := kinds.pop()) is list or getattr(kind, "__origin__", None) is list:
                return "list"
            if kind in (AIMessage, AIMessageChunk, BaseMessage):
                return "message"
            kinds += get_args(kind)
    return None


def _is_graph(runnable: Any) -> bool:
    return hasattr(runnable, "get_subgraphs") or (hasattr(runnable, "bound") and _is_graph(runnable.bound))
