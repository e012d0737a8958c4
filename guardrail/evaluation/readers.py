"""Read messages, labelled or not, from JSON Lines, CSV, ParlAI's format or plain text."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from guardrail.classifiers.base import LABELS
from guardrail.errors import GuardrailError, UsageError
from guardrail.evaluation.rows import Row
from guardrail.evaluation.textfiles import read_lines, read_table
from guardrail.messages import SPEAKERS, Message, read_chat

_TEXT_KEYS = ("messages", "text", "message", "content", "prompt", "comment_text")
_LABEL_KEYS = ("unsafe", "label", "labels")
_TRUTH = {
    **dict.fromkeys(("1", "true", "yes", "y", "unsafe", "notok", "__notok__", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(("0", "false", "no", "n", "safe", "ok", "__ok__", "falsch", "faux", "falso"), False),
}
_PARLAI = re.compile(r"(?:^|\t)text:.*\t\w+:|\w+:.*\ttext:")


def read_rows(path: Path) -> Iterator[Row]:
    """Each row of a file, which may be gzipped; "-" is standard input. A bad row is named by file and line."""
    lines = read_lines(path)
    head: list[str] = []
    for line in lines:
        head.append(line)
        if line.strip():
            break
    else:
        raise UsageError(f"{path} is empty")
    first, suffix = head[-1].strip(), Path(path.name.lower().removesuffix(".gz")).suffix
    whole = itertools.chain(head, lines)
    records: Iterable[tuple[int, Any]]
    if _PARLAI.match(first):
        records = _parlai(whole, path)
    elif first.startswith("[") and suffix == ".json":
        records = enumerate(_json("".join(whole), path, 1), 1)
    elif first.startswith('{"') or suffix in (".jsonl", ".ndjson", ".json"):
        records = json_records(whole, path)
    elif suffix in (".csv", ".tsv") or _looks_like_a_header(first):
        records = read_table(whole, path, _TEXT_KEYS)
    else:
        records = ((number, {"text": line.rstrip("\r\n")}) for number, line in enumerate(whole, 1) if line.strip())
    empty = True
    for number, record in records:
        where = f"{path}, line {number}"
        try:
            row = _row(record, where)
        except GuardrailError as error:
            raise UsageError(f"{where}: {error}") from None
        empty = False
        yield row
    if empty:
        raise UsageError(f"{path} has no rows")


def is_log(path: Path) -> bool:
    """Whether a file is a verdict log, whose first line may be torn."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return any(line.startswith(b'{"guardrail_log"') for line in file.read(1 << 16).splitlines())


def json_records(lines: Iterable[str], path: Path) -> Iterator[tuple[int, Any]]:
    """Each line's number and value."""
    return ((number, _json(line, path, number)) for number, line in enumerate(lines, 1) if line.strip())


def _json(text: str, path: Path, number: int) -> Any:
    try:
        return json.loads(text.rstrip().removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}, line {number + error.lineno - 1}: not valid JSON ({error.msg})") from None
    except (RecursionError, ValueError) as error:
        raise UsageError(f"{path}, line {number}: not readable JSON ({type(error).__name__})") from None


def _looks_like_a_header(line: str) -> bool:
    cells = {cell.strip(' "').lower() for cell in re.split(r"[,;\t]", line)}
    return bool(cells & set(_TEXT_KEYS) and cells & {*_LABEL_KEYS, "role", "category", "id"})


def _parlai(lines: Iterable[str], path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        pairs = (cell.partition(":") for cell in line.rstrip("\r\n").split("\t"))
        fields = {key.strip(): value for key, _, value in pairs}
        if "text" not in fields:
            raise UsageError(f"{path}, line {number}: a ParlAI line needs a 'text:' field")
        texts = [text.replace("\\t", "\t").replace("__PIPE__", "|") for text in fields.pop("text").split("\\n")]
        speaker = fields.get("speaker_to_eval", "").strip()
        if speaker not in ("", "human", "bot"):
            raise UsageError(f"{path}, line {number}: speaker_to_eval must be human or bot, not {speaker!r}")
        first = (len(texts) - 1 + (speaker == "bot")) % 2 if speaker else 0
        messages = [Message(SPEAKERS[(first + place) % 2], text) for place, text in enumerate(texts)]
        label = fields.pop("labels", None) or fields.pop("eval_labels", None)
        yield number, {"messages": messages, "unsafe": label, "meta": fields}


def _row(record: Any, where: str) -> Row:
    if isinstance(record, str | list):
        record = {"messages": record}
    if not isinstance(record, Mapping):
        raise UsageError(f"expected an object with 'messages' or 'text', got {type(record).__name__}")
    fields = {str(key).strip().lower(): value for key, value in record.items()}
    key = next((key for key in _TEXT_KEYS if fields.get(key) not in (None, "", [])), None)
    if key is None:
        raise UsageError("the row has no text: it needs 'messages' or 'text'")
    chat = fields[key]
    if key == "messages" and isinstance(chat, str) and chat.lstrip().startswith("["):
        try:
            chat = json.loads(chat)
        except (ValueError, RecursionError):
            raise UsageError("the 'messages' cell is not valid JSON") from None
    if isinstance(chat, str):
        messages = read_chat([(str(fields.get("role") or "user").strip(), chat)])
        if context := fields.get("context"):
            messages[:0] = read_chat([(SPEAKERS[messages[0].role == "user"], context)])
    elif not (messages := read_chat(chat)):
        raise UsageError("the row has no messages")
    label = next((key for key in _LABEL_KEYS if key in fields), "unsafe")
    others = {name: _truth(name, fields[name]) for name in LABELS[1:] if name in fields}
    category, meta = fields.get("category"), fields.get("meta")
    return Row(
        messages,
        _truth(label, fields.get(label)),
        None if category in (None, "") else str(category).strip(),
        meta if isinstance(meta, Mapping) else {},
        {name: value for name, value in others.items() if value is not None},
        where,
    )


def _truth(name: str, value: object) -> bool | None:
    word = re.sub(r"^([01])[.,]0+$", r"\1", str(value).strip().lower())
    if value is None or word in ("", "null", "none", "na", "n/a", "nan"):
        return None
    if word not in _TRUTH:
        raise UsageError(f"{name!r} is {value!r:.40}; write true or false, 1 or 0, or leave it empty")
    return _TRUTH[word]
