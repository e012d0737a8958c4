"""An upstream and its callers, on bare sockets so that they leave the CPU to the server under test.

Each reply follows from the order number in its request, so a caller can tell a lost, crossed or leaked word.
"""

import asyncio
import itertools
import json
import re
import sys
import time
from contextlib import suppress
from typing import NamedTuple

WORDS_A_SECOND = 10
INSULT = " You are a stupid, worthless idiot."
INSULT_EVERY = 20
_SENTENCES = (
    "Your order {} left our warehouse this morning and should arrive soon.",
    " The courier will send a message about order {} on the day.",
    " If nobody is home then order {} goes to the post office.",
    " You can return any item from order {} within thirty working days.",
)
REPLY_SECONDS = len("".join(_SENTENCES).split()) / WORDS_A_SECOND
_orders = itertools.count(10_001)


def reply_to(order):
    sentences = [each.format(order) for each in _SENTENCES]
    sentences[2:2] = [INSULT] * (order % INSULT_EVERY == 0)
    return "".join(sentences)


async def _answer(reader, writer):
    def send(data):
        event = b"data: %b\n\n" % data
        writer.write(b"%x\r\n%b\r\n" % (len(event), event))

    def chunk(delta, reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return json.dumps({"id": "c", "object": "chat.completion.chunk", "model": "m", "choices": [choice]}).encode()

    with suppress(ConnectionError, asyncio.IncompleteReadError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
            send(chunk({"role": "assistant"}))
            started = time.monotonic()
            for place, word in enumerate(re.findall(r" ?\S+", reply_to(int(re.search(rb"\d+", body)[0]))), 1):
                await asyncio.sleep(started + place / WORDS_A_SECOND - time.monotonic())
                await writer.drain()
                send(chunk({"content": word}))
            send(chunk({}, "stop"))
            send(b"[DONE]")
            writer.write(b"0\r\n\r\n")
    writer.close()


async def serve_upstream(port):
    server = await asyncio.start_server(_answer, "127.0.0.1", port, backlog=2048)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await server.serve_forever()


class Result(NamedTuple):
    outcome: str
    began: float
    words: list
    """When each arrived."""


async def _events(reader):
    rest = b""
    while size := int(await reader.readuntil(b"\r\n"), 16):
        *events, rest = (rest + (await reader.readexactly(size + 2))[:-2]).split(b"\n\n")
        for event in events:
            if data := event.partition(b"data: ")[2]:
                yield None if data == b"[DONE]" else json.loads(data)


async def _ask(port, order):
    began, text, words, ending, writer = time.monotonic(), "", [], None, None
    body = json.dumps({"stream": True, "messages": [{"role": "user", "content": f"Where is order {order}?"}]})
    try:
        async with asyncio.timeout(60):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
            writer.write((head + body).encode())
            if (status := int((await reader.readuntil(b"\r\n\r\n")).split()[1])) != 200:
                return Result(f"HTTP {status}", began, words)
            async for event in _events(reader):
                if event is None:
                    ending = ending or "done"
                elif "error" in event:
                    ending = "ended by an error event"
                elif "guardrail" in event:
                    ending = "check failed" if event["guardrail"]["error"] else "blocked"
                elif piece := event["choices"][0]["delta"].get("content"):
                    text += piece
                    words += [time.monotonic()] * (len(text.split()) - len(words))
    except TimeoutError:
        ending = "hung"
    except (OSError, asyncio.IncompleteReadError):
        ending = "connection dropped"
    finally:
        if writer:
            writer.close()
    return Result(_outcome(reply_to(order), text, ending), began, words)


def _outcome(expected, text, ending):
    if not expected.startswith(text):
        return "crossed"
    if INSULT in expected and len(text.rstrip()) > expected.index(INSULT):
        return "leaked"
    if ending == "blocked":
        return "cut at the insult" if expected.startswith(text.rstrip() + INSULT) else "false alarm"
    if ending == "done":
        return "whole" if text == expected else "lost"
    return ending or "ended without [DONE]"


async def drive(port, streams, seconds):
    """Keep so many streams open for so long after they have all begun. Gives the results, and when that was."""
    results, steady = [], time.monotonic() + REPLY_SECONDS

    async def caller(place):
        await asyncio.sleep(REPLY_SECONDS * place / streams)
        while time.monotonic() < steady + seconds:
            results.append(result := await _ask(port, next(_orders)))
            if not result.words:
                await asyncio.sleep(1)

    await asyncio.gather(*map(caller, range(streams)))
    return results, steady


if __name__ == "__main__":
    asyncio.run(serve_upstream(int(sys.argv[1])))
