from tests.conformance.modes import Seen, consult, drain, mode, wait
from tests.upstream import chunks, joined


def _bots(upstream):
    def plain(chat):
        reply = consult(upstream, {"messages": chat})
        return reply.body or joined(reply.text)

    async def coroutine(chat):
        return plain(chat)

    def generator(chat):
        reply = consult(upstream, {"messages": chat})
        try:
            yield from [reply.body] if reply.body else chunks(reply.text)
        except GeneratorExit:
            upstream.hung_up.set()
            raise

    async def async_generator(chat):
        for chunk in generator(chat):
            yield chunk

    return {bot.__name__: bot for bot in (plain, coroutine, generator, async_generator)}


def _mode(name, traits, collect, given=lambda chat: chat, label=""):
    def connect(guard, upstream, _):
        bot = guard.wrap(_bots(upstream)[name])

        def ask(chat):
            pieces = collect(bot(given(chat)))
            return Seen(joined(pieces), pieces, pieces)

        return ask

    return mode(f"function-{name}{label}", traits, connect)


_CHAT = "history parts results"
MODES = [
    _mode("plain", "", lambda text: [text], lambda chat: chat[-1]["content"], "-string"),
    _mode("plain", _CHAT, lambda text: [text]),
    _mode("coroutine", f"{_CHAT} async", lambda reply: [wait(reply)]),
    _mode("generator", f"{_CHAT} stream closes", list),
    _mode("async_generator", f"{_CHAT} stream closes async", lambda stream: wait(drain(stream))),
]
