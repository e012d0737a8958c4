"""A log of verdicts in JSON Lines, for choosing thresholds on real traffic."""

from __future__ import annotations

import hmac
import json
import logging
import os
import secrets
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from guardrail.errors import UsageError
from guardrail.verdict import Verdict, summary

__all__ = ["VerdictLog"]

logger = logging.getLogger("guardrail")

FORMAT = 1
KEY_VARIABLE = "GUARDRAIL_LOG_KEY"
MARK = b'{"guardrail_log":'
_BOM = b"\xef\xbb\xbf"
_START = 1024
_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)


class VerdictLog:
    """Appends a line for each verdict. Give it as `on_verdict=`; threads and processes may share a file.

    The digest tells repeats of a message apart from new ones without giving it away. Its key is
    `key`, or $GUARDRAIL_LOG_KEY, or else random, so that digests match only within this log object.
    The message itself is written only if `text` is set.
    """

    def __init__(self, path: str | os.PathLike[str], *, key: str | bytes | None = None, text: bool = False) -> None:
        self._path, self._text = Path(path).expanduser().absolute(), text
        key = key or os.environ.get(KEY_VARIABLE) or secrets.token_bytes(32)
        self._key = key.encode() if isinstance(key, str) else key
        try:
            start, end = _ends(self._path)
            if not _begins_a_log(start):
                raise UsageError(f"{path} exists and is not a verdict log; choose another file")
            self._append(b"" if end in b"\n" else b"\n")
        except OSError as error:
            raise UsageError(f"cannot write the verdict log {path}: {error.strerror}") from None

    def __call__(self, verdict: Verdict) -> None:
        digest = hmac.digest(self._key, verdict.text.encode("utf-8", "surrogatepass"), "sha256")[:16].hex()
        record = {"guardrail_log": FORMAT, "time": datetime.now(UTC).isoformat(timespec="milliseconds")}
        record |= summary(verdict) | {"blocked": verdict.reply is not None, "digest": digest}
        self._append(json.dumps(record | ({"text": verdict.text} if self._text else {})).encode() + b"\n")

    def _append(self, line: bytes) -> None:
        # One write in append mode is not interleaved with others. Opening anew follows a rotated file.
        descriptor = os.open(self._path, _APPEND, 0o600)
        try:
            if os.write(descriptor, line) < len(line):
                raise OSError("the verdict log's disk is full")
        finally:
            os.close(descriptor)


def _ends(path: Path) -> tuple[bytes, bytes]:
    """A file's first bytes and its last one. A pipe or a terminal has neither."""
    if not path.is_file() or not path.stat().st_size:
        return b"", b""
    with path.open("rb") as file:
        start = file.read(_START)
        file.seek(-1, os.SEEK_END)
        return start, file.read(1)


def _begins_a_log(start: bytes) -> bool:
    """Allows for a first record that was torn inside its mark."""
    before, found, _ = start.removeprefix(_BOM).partition(MARK)
    return MARK.startswith(before.strip()) and (bool(found) or len(start) < _START)


def read_log(path: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    """Each whole record, with its format as "version". Torn ones are skipped, and counted in a warning."""
    torn, decoder = 0, json.JSONDecoder()
    with Path(path).expanduser().open("rb") as file:
        if not _begins_a_log(file.peek(_START)[:_START]):
            raise UsageError(f"{path} is not a verdict log: it does not start with {MARK.decode()}")
        for number, line in enumerate(file, 1):
            # Other writers go on in the line that a crash has torn. Inside a string, the mark's quotes are escaped.
            before, *starts = line.removeprefix(_BOM).split(MARK)
            torn += bool(before.strip())
            for start in starts:
                try:
                    record, _ = decoder.raw_decode((MARK + start).decode())
                except (ValueError, RecursionError):
                    torn += 1
                    continue
                yield _checked(record, f"{path}, line {number}")
    if torn:
        logger.warning("skipped %d torn record%s in %s", torn, "s" * (torn > 1), path)


def _checked(record: dict[str, Any], where: str) -> dict[str, Any]:
    if (version := record.pop("guardrail_log")) != FORMAT:
        raise UsageError(f"{where} has version {version!r:.20} and this release reads {FORMAT}; upgrade guardrail")
    scores = record.get("scores")
    scored = isinstance(scores, dict) and all(type(each) in (int, float) and 0 <= each <= 1 for each in scores.values())
    if not scored or record.get("stage") not in ("input", "output"):
        raise UsageError(f"{where} is not a verdict: it needs a 'stage', and 'scores' between 0 and 1")
    return {"version": version, **record}
