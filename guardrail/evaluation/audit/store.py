"""What is slow to get, kept as it arrives: the bot's replies and the judges' scores."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from hashlib import blake2b
from pathlib import Path
from typing import Any

from guardrail.errors import UsageError

FORMAT = 1
FILE = "replies.sqlite"


def digest(*values: object) -> str:
    return blake2b(json.dumps(values, sort_keys=True).encode(), digest_size=16).hexdigest()


class Store:
    """JSON values, by who gave them and in answer to what. For one thread."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def all_from(self, source: str) -> dict[str, Any]:
        rows = self._connection.execute("SELECT key, value FROM answers WHERE source = ?", (digest(source),))
        return {key: json.loads(value) for key, value in rows}

    def put(self, source: str, key: str, value: object) -> None:
        self._connection.execute("REPLACE INTO answers VALUES (?, ?, ?)", (digest(source), key, json.dumps(value)))


@contextmanager
def open_store(folder: Path, *, fresh: bool = False) -> Iterator[Store]:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file; --out takes a folder")
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / FILE
    try:
        with closing(sqlite3.connect(path, isolation_level=None, timeout=30)) as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise UsageError(f"{path} has version {version} and this release reads {FORMAT}; upgrade guardrail")
            # Each answer is its own transaction, which outlives a killed process without a wait for the disk.
            connection.executescript(
                f"PRAGMA synchronous = OFF; PRAGMA user_version = {FORMAT};"
                "CREATE TABLE IF NOT EXISTS answers (source, key, value, PRIMARY KEY (source, key));"
            )
            if fresh:
                connection.execute("DELETE FROM answers")
            yield Store(connection)
    except sqlite3.Error as error:
        raise UsageError(f"cannot use {path}: {error}; if it is damaged, delete it to ask the bot again") from error
