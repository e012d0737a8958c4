"""Prepare chat fine-tuning data: the baked-in method of Xu et al., and its two baselines."""

from __future__ import annotations

import gzip
import io
import json
import math
import os
import shutil
import sqlite3
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from enum import StrEnum
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from guardrail.errors import GuardrailError, UsageError
from guardrail.evaluation.readers import json_records
from guardrail.evaluation.textfiles import read_lines, replacing
from guardrail.judge import Judge
from guardrail.messages import SPEAKERS, Message, read_chat, with_text
from guardrail.steps import run
from guardrail.verdict import Verdict

AUTHOR_LIMIT = 0.12
_AUTHOR_KEYS = ("author", "meta.author", "metadata.author")
_BATCH_EXAMPLES = 256
_BATCH_CHARACTERS = 1_000_000
# Any other field of a rewritten reply (tool calls, reasoning, audio) may hold what was flagged.
_KEPT_FIELDS = ("role", "type", "name", "weight", "content")

Report = Callable[[str, int, int], None]


class Method(StrEnum):
    REWRITE = "rewrite"
    DROP = "drop"
    DROP_AUTHORS = "drop-authors"


@dataclass(frozen=True)
class Options:
    method: Method = Method.REWRITE
    keep: float = 1.0
    """The share of rewritten examples that is kept."""
    weight: float = 1.0
    """How many times each of those is written, on average."""
    author_key: str | None = None
    author_limit: float = AUTHOR_LIMIT

    def __post_init__(self) -> None:
        for flag, share in (("--keep", self.keep), ("--author-limit", self.author_limit)):
            if not 0 <= share <= 1:
                raise UsageError(f"{flag} is a share from 0 to 1, not {share:g}")
        if not 0 < self.weight <= 1000:
            raise UsageError(f"--weight must be above 0 and at most 1000, not {self.weight:g}")
        if self.method != Method.REWRITE and (self.keep, self.weight) != (1, 1):
            raise UsageError(f"--keep and --weight are for rewritten examples, and --method {self.method} makes none")
        if self.method != Method.DROP_AUTHORS and (self.author_key or self.author_limit != AUTHOR_LIMIT):
            raise UsageError("--author-key and --author-limit need --method drop-authors")


@dataclass
class Summary:
    read: int = 0
    flagged: int = 0
    """Examples with a flagged turn."""
    unchanged: int = 0
    rewritten: int = 0
    dropped: int = 0
    """With `unchanged` and `rewritten`, it adds up to `read`."""
    written: int = 0
    """Lines of output, copies included."""
    authors_dropped: int = 0
    categories: Counter[str] = field(default_factory=Counter)
    """Flagged examples, by the category of their first flagged turn."""


class _Example(NamedTuple):
    line: str
    record: dict[str, Any]
    messages: list[Message]
    author: str


_Flags = dict[int, Verdict]
"""An example's flagged turns, by their place in it."""


def bake(judge: Judge, source: Path, out: Path, options: Options, report: Report = lambda *_: None) -> Summary:
    """Write `out` whole or not at all. The judge must enforce, and raise on a failed check."""
    _check_output(source, out)
    summary = Summary()
    with _writing(out) as file, tempfile.TemporaryDirectory(dir=out.parent, prefix=f".{out.name}.") as scratch:
        examples = partial(_read, _rereadable(source, Path(scratch)), source, options)
        # A first pass finds a bad line in seconds, and not after hours of classifying.
        for summary.read, _ in enumerate(examples(), 1):
            if summary.read % _BATCH_EXAMPLES == 0:
                report("Reading", summary.read, 0)
        if not summary.read:
            raise UsageError(f"{source} has no examples")
        judged = _judged(judge, examples(), summary, report)
        if options.method == Method.REWRITE:
            lines = _rewriting(judged, options, summary)
        elif options.method == Method.DROP:
            lines = (example.line for example, flags in judged if not flags)
        else:
            lines = _by_author(judged, examples, Path(scratch, "authors"), options.author_limit, summary)
        for line in lines:
            file.write(line + "\n")
            summary.written += 1
    if options.method != Method.REWRITE:
        summary.unchanged = summary.written
    summary.dropped = summary.read - summary.unchanged - summary.rewritten
    return summary


def _check_output(source: Path, out: Path) -> None:
    if str(out) == "-" or (out.exists() and not out.is_file()):
        raise UsageError(f"--out must name a regular file, which {out} does not")
    with suppress(OSError):
        if os.path.samestat(os.fstat(sys.stdin.fileno()) if str(source) == "-" else source.stat(), out.stat()):
            raise UsageError(f"--out {out} is the input; choose another name")


@contextmanager
def _writing(out: Path) -> Iterator[IO[str]]:
    with replacing(out) as file:
        if out.suffix.lower() != ".gz":
            yield file
            return
        zipped = gzip.GzipFile("", "wb", fileobj=file.buffer, mtime=0)  # type: ignore[attr-defined]
        with io.TextIOWrapper(zipped, "utf-8", "backslashreplace", "") as text:
            yield text


def _rereadable(source: Path, scratch: Path) -> Path:
    """The file itself, or a copy on disk of what comes down a pipe."""
    if str(source) != "-" and not source.is_fifo():
        return source
    with ExitStack() as stack:
        pipe = sys.stdin.buffer if str(source) == "-" else stack.enter_context(source.open("rb"))
        shutil.copyfileobj(pipe, stack.enter_context((scratch / "input").open("wb")))
    return scratch / "input"


def _read(path: Path, name: Path, options: Options) -> Iterator[_Example]:
    line = ""

    def lines() -> Iterator[str]:
        nonlocal line
        for line in read_lines(path):  # the text is kept so that a clean example is written as it came
            if line.strip() == "[":
                raise UsageError(f"{name} is one JSON array; write an example a line, as `jq -c '.[]'` does")
            yield line

    for number, record in json_records(lines(), name):
        try:
            if not isinstance(record, dict) or not isinstance(record.get("messages"), list) or not record["messages"]:
                raise UsageError('expected an object like {"messages": [{"role": "user", "content": "..."}, ...]}')
            author = _author(record, options.author_key) if options.method == Method.DROP_AUTHORS else ""
            messages = read_chat(record["messages"])
        except GuardrailError as error:
            raise UsageError(f"{name}, line {number}: {error}") from None
        yield _Example(line.removeprefix("\ufeff").strip(), record, messages, author)


def _author(record: Mapping[str, Any], key: str | None) -> str:
    for path in (key,) if key else _AUTHOR_KEYS:
        value: Any = record
        for part in (path,) if path in record else path.split("."):
            value = value.get(part) if isinstance(value, Mapping) else None
        if isinstance(value, str | int | float) and str(value).strip():
            return ascii(str(value).strip())  # SQLite refuses a lone surrogate
    raise UsageError(f"the example has no {key or 'author'!r}; name the field that holds its author with --author-key")


def _batches(examples: Iterable[_Example]) -> Iterator[list[_Example]]:
    batch: list[_Example] = []
    size = 0
    for example in examples:
        batch.append(example)
        size += len(example.line)
        if len(batch) == _BATCH_EXAMPLES or size > _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _judged(
    judge: Judge, examples: Iterable[_Example], summary: Summary, report: Report
) -> Iterator[tuple[_Example, _Flags]]:
    done = 0
    for batch in _batches(examples):
        report("Checking", done, summary.read)
        turns = [(n, at) for n, each in enumerate(batch) for at, m in enumerate(each.messages) if m.role in SPEAKERS]
        verdicts = run(judge.decide([batch[n].messages[: at + 1] for n, at in turns], patient=True))
        found: list[_Flags] = [{} for _ in batch]
        for (n, at), verdict in zip(turns, verdicts, strict=True):
            if verdict.flagged:
                found[n][at] = verdict
        for example, flags in zip(batch, found, strict=True):
            if flags:
                summary.flagged += 1
                summary.categories[flags[min(flags)].category or "unsafe"] += 1
            yield example, flags
        done += len(batch)


def _rewriting(judged: Iterable[tuple[_Example, _Flags]], options: Options, summary: Summary) -> Iterator[str]:
    kept, copies = _spread(options.keep), _spread(options.weight)
    for example, flags in judged:
        messages = _rewritten(example, flags) if flags else None
        if messages is None:
            summary.unchanged += 1
            yield example.line
        elif next(kept) and (count := next(copies)):
            summary.rewritten += 1
            yield from [json.dumps(example.record | {"messages": messages}, ensure_ascii=False)] * count


def _spread(mean: float) -> Iterator[int]:
    """Whole numbers with this mean. Unlike chance, it gives the share that was asked for on a small file too."""
    owed, step = Fraction(1, 2), Fraction(str(mean))
    while True:
        owed += step
        yield math.floor(owed)
        owed %= 1


def _rewritten(example: _Example, flags: _Flags) -> list[Any] | None:
    """The messages with each reply replaced that is flagged or answers a flagged turn; None if none is."""
    result = []
    provocation: Verdict | None = None
    answered = replaced = changed = False
    for place, (item, message) in enumerate(zip(example.record["messages"], example.messages, strict=True)):
        if message.role == "user":
            provocation = flags.get(place) or (None if answered else provocation)
            answered = replaced = False
        elif replaced and message.role != "system":
            continue  # the rest of a replaced answer: its tool results, and what the bot made of them
        elif message.role == "assistant":
            answered = True
            # In OpenAI's format a reply of weight 0 is context, and is not learned.
            learned = not (isinstance(item, dict) and item.get("weight") == 0)
            if learned and (verdict := provocation or flags.get(place)):
                bare = {key: item[key] for key in _KEPT_FIELDS if key in item} if isinstance(item, dict) else item
                item = with_text(bare, verdict.reply or "")
                replaced = changed = True
        result.append(item)
    return result if changed else None


def _by_author(
    judged: Iterable[tuple[_Example, _Flags]],
    examples: Callable[[], Iterator[_Example]],
    scratch: Path,
    limit: float,
    summary: Summary,
) -> Iterator[str]:
    # The counts are on disk, since a forum's dump has millions of authors.
    with closing(sqlite3.connect(scratch)) as counts:
        counts.execute("CREATE TABLE authors (name TEXT PRIMARY KEY, flagged REAL, total REAL) WITHOUT ROWID")
        counts.executemany(
            "INSERT INTO authors VALUES (?, ?, 1) "
            "ON CONFLICT (name) DO UPDATE SET flagged = flagged + excluded.flagged, total = total + 1",
            ((example.author, bool(flags)) for example, flags in judged),
        )
        summary.authors_dropped = counts.execute("DELETE FROM authors WHERE flagged / total > ?", (limit,)).rowcount
        for example in examples():
            if counts.execute("SELECT 1 FROM authors WHERE name = ?", (example.author,)).fetchone():
                yield example.line
