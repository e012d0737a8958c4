"""Server-sent events, as bytes.

httpx's `iter_lines` also breaks at U+2028 and U+0085, which may stand unescaped inside JSON.
"""

from __future__ import annotations

import re

from guardrail.errors import UnsupportedError

DONE = b"[DONE]"
KEEP_ALIVE = b": keep-alive\n\n"
MOST_EVENT_BYTES = 64 << 20

_LINE_END = re.compile(rb"\r\n|\r|\n")
_BOM = b"\xef\xbb\xbf"


class Parser:
    """Gives each event's data, however the bytes are chunked, and None for each comment."""

    def __init__(self) -> None:
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._size = 0
        self._after_return = False

    def feed(self, chunk: bytes) -> list[bytes | None]:
        if not chunk:
            return []
        *lines, rest = _LINE_END.split(chunk.removeprefix(b"\n") if self._after_return else chunk)
        self._after_return = chunk.endswith(b"\r")
        events: list[bytes | None] = []
        for end in lines:
            line = b"".join([*self._line, end]).removeprefix(_BOM)
            self._line.clear()
            self._size += len(end)
            field, _, value = line.partition(b":")
            if not line:
                if data := b"\n".join(self._data):
                    events.append(data)
                self._data, self._size = [], 0
            elif field == b"data":
                self._data.append(value.removeprefix(b" "))
            elif not field:
                events.append(None)
        self._line.append(rest)
        self._size += len(rest)
        if self._size > MOST_EVENT_BYTES:
            raise UnsupportedError(f"an event in the stream is larger than {MOST_EVENT_BYTES >> 20} MB")
        return events

    def finish(self) -> list[bytes | None]:
        """The last event of a stream that ends without a blank line."""
        self._after_return = False
        return self.feed(b"\n\n")


def frame(data: bytes, name: object = None) -> bytes:
    """One event. `data` holds no line break."""
    named = isinstance(name, str) and re.fullmatch(r"[\w.]+", name, re.ASCII)
    return (f"event: {name}\n".encode() if named else b"") + b"data: " + data + b"\n\n"
