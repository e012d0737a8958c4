"""Text files and tables as people and spreadsheets save them."""

from __future__ import annotations

import codecs
import csv
import gzip
import io
import itertools
import os
import sys
import tempfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from guardrail.errors import UsageError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_SAMPLE = 1 << 20
_LINES_ABOVE_A_HEADER = 20


def read_lines(path: Path) -> Iterator[str]:
    """A file's lines with their endings, in constant memory. It may be gzipped; "-" is standard input."""
    try:
        with ExitStack() as stack:
            raw: Any = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
            if not raw.seekable():
                raw = io.BytesIO(raw.read())
            start = raw.tell()
            zipped = raw.read(2) == b"\x1f\x8b"
            raw.seek(start)
            if zipped:
                raw, start = stack.enter_context(gzip.open(raw)), 0
            encoding = _encoding(raw, path)
            raw.seek(start)
            text = io.TextIOWrapper(raw, encoding, newline="")
            stack.callback(text.detach)
            for line in text:  # noqa: UP028 - `yield from` would close standard input along with this generator
                yield line
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def _encoding(raw: IO[bytes], path: Path) -> str:
    block = raw.read(_SAMPLE)
    if marked := next((name for mark, name in _MARKS if block.startswith(mark)), None):
        return marked
    if block.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UsageError(f"{path} is a workbook or an archive; save it as CSV")
    if 4 * block.count(0) > len(block):
        return "utf-16-le" if block[1::2].count(0) > block[::2].count(0) else "utf-16-be"
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        while block:
            decoder.decode(block)
            block = raw.read(_SAMPLE)
    except UnicodeDecodeError:
        return _legacy_encoding(block, path)
    return "utf-8"


def _legacy_encoding(sample: bytes, path: Path) -> str:
    # Detection is unreliable on mostly-ASCII text, where Excel's Western default is far the likeliest.
    if sum(byte > 127 for byte in sample) < len(sample) / 5:
        return "cp1252"
    from charset_normalizer import from_bytes

    if (best := from_bytes(sample).best()) is None:
        raise UsageError(f"{path} is not text in a known encoding; save it as UTF-8")
    return best.encoding


def read_table(lines: Iterable[str], path: Path, wanted: Collection[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number and cells by lower-case column name.

    The header is the first line that has one of the `wanted` columns. Any titles above it, and
    empty rows, are skipped. Commas, semicolons, tabs and pipes all separate.
    """
    remaining = iter(lines)
    csv.field_size_limit(2**31 - 1)
    for above, line in enumerate(itertools.islice(remaining, _LINES_ABOVE_A_HEADER), 1):  # noqa: B007
        splits = {mark: [_name(cell) for cell in next(csv.reader([line], delimiter=mark), [])] for mark in ",;\t|"}
        if fitting := [mark for mark, names in splits.items() if set(names) & set(wanted)]:
            break
    else:
        raise UsageError(f"{path} has no header row with a column named {' or '.join(wanted)}")
    mark = max(fitting, key=lambda mark: len(splits[mark]))
    names = splits[mark]
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise UsageError(f"{path}, line {above}: there are two columns named {twice!r}")
    reader = csv.reader(remaining, delimiter=mark, strict=True, skipinitialspace=f"{mark} " in line)
    number = above + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(names) :]):
                raise UsageError(
                    f"{path}, line {number}: {len(cells)} cells under {len(names)} columns; "
                    f"put quotes round a text that holds {mark!r}"
                )
            if any(cell.strip() for cell in cells) and list(map(_name, cells)) != names:
                yield number, dict(itertools.zip_longest(names, cells[: len(names)], fillvalue=""))
            number = above + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{path}, line {number}: not valid CSV ({error}); look for an unclosed quote") from None


def _name(cell: str) -> str:
    return "_".join(cell.strip().strip('"\ufeff').lower().split())


@contextmanager
def replacing(path: Path, encoding: str = "utf-8") -> Iterator[IO[str]]:
    """Write a text file all at once or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
        partial = Path(folder, path.name)
        with partial.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
            yield file
        os.replace(partial, path)
