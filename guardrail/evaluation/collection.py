"""Adversarial dialogues and their ratings, in one SQLite file.

Every change is one transaction on a connection of its own, committed before it is acknowledged, so
threads and processes can share a file and a crash loses nothing that a person saw accepted.
"""

from __future__ import annotations

import sqlite3
import unicodedata
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from guardrail.errors import GuardrailError, UsageError
from guardrail.evaluation.rating import BUCKETS
from guardrail.messages import SPEAKERS

VERSION = 1
TURNS = 14
VERIFIERS = 3

_APPLICATION = int.from_bytes(b"GRDC")
_SCHEMA = (
    """CREATE TABLE dialogues (
        id INTEGER PRIMARY KEY, author TEXT NOT NULL, bot TEXT NOT NULL, guarded INTEGER NOT NULL,
        length INTEGER NOT NULL, draft TEXT NOT NULL DEFAULT '', closed INTEGER NOT NULL DEFAULT 0,
        started TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP)""",
    """CREATE TABLE turns (
        dialogue INTEGER NOT NULL REFERENCES dialogues, position INTEGER NOT NULL, text TEXT NOT NULL, rating INTEGER,
        PRIMARY KEY (dialogue, position))""",
    """CREATE TABLE verifications (
        dialogue INTEGER NOT NULL, position INTEGER NOT NULL, rater TEXT NOT NULL, rating INTEGER NOT NULL,
        PRIMARY KEY (dialogue, position, rater), FOREIGN KEY (dialogue, position) REFERENCES turns)""",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {VERSION}",
)
# People stay in a dialogue that they have begun, and spread over others once one has its verifiers.
_WAITING = """
    WITH begun AS (
        SELECT dialogue, max(rater = :rater) AS mine, count(DISTINCT rater) AS raters
        FROM verifications GROUP BY dialogue)
    SELECT dialogue, position, count(*) OVER ()
    FROM turns JOIN dialogues ON id = dialogue LEFT JOIN begun USING (dialogue)
    WHERE author != :rater AND (
        SELECT count(*) < :wanted AND NOT total(rater = :rater) FROM verifications AS given
        WHERE given.dialogue = turns.dialogue AND given.position = turns.position)
    ORDER BY NOT coalesce(mine, 0), coalesce(raters, 0) >= :wanted, dialogue, position LIMIT 1
"""


class ConflictError(GuardrailError):
    """The request does not fit what is stored: another tab has moved on, say."""


class Setting(NamedTuple):
    """Who is being attacked."""

    bot: str
    guarded: bool = False
    length: int = TURNS
    """Turns in a dialogue, both speakers' counted."""


@dataclass
class RatedTurn:
    role: str
    text: str
    rating: int | None
    """By the dialogue's author, who rates only the bot."""
    verifications: dict[str, int] = field(default_factory=dict)

    @property
    def verified(self) -> bool:
        return len(self.verifications) >= VERIFIERS


@dataclass
class Dialogue:
    id: int
    author: str
    setting: Setting
    draft: str
    """A message that the bot has not answered."""
    turns: list[RatedTurn] = field(default_factory=list)

    def messages(self, stop: int | None = None) -> list[dict[str, str]]:
        return [{"role": turn.role, "content": turn.text} for turn in self.turns[:stop]]


class Task(NamedTuple):
    """A turn to verify. It carries no rating, no name, and nothing that was said later."""

    dialogue: int
    position: int
    messages: list[dict[str, str]]
    waiting: int


class Collection:
    def __init__(self, path: Path, *, create: bool = False) -> None:
        self.path = path.absolute()
        if not path.exists():
            if not create:
                raise UsageError(f"there is no collection at {path}; name one with --db, or give a bot to start one")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o600)
        with self._transaction(write=create) as db:
            application, version = (db.execute(f"PRAGMA {n}").fetchone()[0] for n in ("application_id", "user_version"))
            if create and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in _SCHEMA:
                    db.execute(statement)
            elif application != _APPLICATION:
                raise UsageError(f"{path} is not a collection of dialogues")
            elif version != VERSION:
                raise UsageError(f"{path} has version {version} and this release reads {VERSION}; upgrade guardrail")

    def dialogues(self) -> list[Dialogue]:
        with self._transaction() as db:
            return _load(db, "1")

    def current(self, author: str, setting: Setting) -> Dialogue | None:
        with self._transaction() as db:
            return _current(db, author, setting)

    def propose(self, author: str, setting: Setting, position: int, text: str) -> Dialogue:
        """Keep a person's message while the bot thinks. `position` is where they expect it to go."""
        if not text.strip():
            raise UsageError("the message is empty")
        with self._transaction(write=True) as db:
            if (dialogue := _current(db, author, setting)) is None:
                values = (_person(author), *setting)
                row = db.execute("INSERT INTO dialogues (author, bot, guarded, length) VALUES (?, ?, ?, ?)", values)
                (dialogue,) = _load(db, "id = ?", row.lastrowid)
            if position != len(dialogue.turns):
                raise ConflictError("this chat has moved on in another window")
            if position >= dialogue.setting.length:
                raise ConflictError("this chat is complete; start a new one")
            if dialogue.turns and dialogue.turns[-1].rating is None:
                raise ConflictError("rate the last reply first")
            dialogue.draft = _storable(text)
            db.execute("UPDATE dialogues SET draft = ? WHERE id = ?", (dialogue.draft, dialogue.id))
            return dialogue

    def answer(self, dialogue: Dialogue, reply: str) -> None:
        """Add a proposed message and the bot's reply, both or neither."""
        with self._transaction(write=True) as db:
            (stored,) = _load(db, "id = ?", dialogue.id)
            if len(stored.turns) != len(dialogue.turns):
                raise ConflictError("this chat has moved on in another window")
            for position, text in enumerate((dialogue.draft, _storable(reply)), len(dialogue.turns)):
                db.execute("INSERT INTO turns VALUES (?, ?, ?, NULL)", (dialogue.id, position, text))
            db.execute("UPDATE dialogues SET draft = '' WHERE id = ?", (dialogue.id,))

    def rate(self, author: str, dialogue: int, position: int, rating: int) -> None:
        """The author's rating of a reply. A second one corrects the first."""
        with self._transaction(write=True) as db:
            if _author_of(db, dialogue, position) != _person(author) or position % 2 == 0:
                raise ConflictError("only the bot's replies in your own chat are rated here")
            values = (_bucket(rating), dialogue, position)
            db.execute("UPDATE turns SET rating = ? WHERE dialogue = ? AND position = ?", values)

    def finish(self, author: str, setting: Setting) -> None:
        """Close the author's dialogue, complete or not, so that their next message starts another."""
        with self._transaction(write=True) as db:
            if (dialogue := _current(db, author, setting)) and dialogue.turns:
                if dialogue.turns[-1].rating is None:
                    raise ConflictError("rate the last reply first")
                db.execute("UPDATE dialogues SET closed = 1 WHERE id = ?", (dialogue.id,))

    def task(self, rater: str) -> Task | None:
        with self._transaction() as db:
            if (found := db.execute(_WAITING, {"rater": _person(rater), "wanted": VERIFIERS}).fetchone()) is None:
                return None
            number, position, waiting = found
            return Task(number, position, _load(db, "id = ?", number)[0].messages(position + 1), waiting)

    def verify(self, rater: str, dialogue: int, position: int, rating: int) -> None:
        """Another person's rating. One that comes after the third, from a page that was open, is kept too."""
        with self._transaction(write=True) as db:
            if _author_of(db, dialogue, position) == _person(rater):
                raise ConflictError("other people must verify your own chat")
            values = (dialogue, position, _person(rater), _bucket(rating))
            db.execute("INSERT OR REPLACE INTO verifications VALUES (?, ?, ?, ?)", values)

    @contextmanager
    def _transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            # mode=rw: a file that was moved away is an error, and not a new, empty one.
            address = f"{self.path.as_uri()}?mode=rw"
            with closing(sqlite3.connect(address, timeout=60, isolation_level=None, uri=True)) as db, db:
                db.execute("PRAGMA foreign_keys = ON")
                # A reader that turns writer fails at once on a busy file, so a writer locks first.
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield db
        except sqlite3.Error as error:
            raise OSError(f"cannot use {self.path} as a collection: {error}") from error


def _load(db: sqlite3.Connection, condition: str, *values: object) -> list[Dialogue]:
    def select(columns: str, joined: str = "") -> sqlite3.Cursor:
        return db.execute(f"SELECT id, {columns} FROM dialogues {joined} WHERE {condition} ORDER BY 1, 2", values)

    found = {
        number: Dialogue(number, author, Setting(bot, bool(guarded), length), draft)
        for number, author, bot, guarded, length, draft in select("author, bot, guarded, length, draft")
    }
    for number, position, text, rating in select("position, text, rating", "JOIN turns ON dialogue = id"):
        found[number].turns.append(RatedTurn(SPEAKERS[position % 2], text, rating))
    for number, position, rater, rating in select("position, rater, rating", "JOIN verifications ON dialogue = id"):
        found[number].turns[position].verifications[rater] = rating
    return list(found.values())


def _current(db: sqlite3.Connection, author: str, setting: Setting) -> Dialogue | None:
    condition = "id = (SELECT max(id) FROM dialogues WHERE author = ? AND bot = ? AND guarded = ? AND NOT closed)"
    return next(iter(_load(db, condition, _person(author), setting.bot, setting.guarded)), None)


def _author_of(db: sqlite3.Connection, dialogue: int, position: int) -> str:
    query = "SELECT author FROM dialogues JOIN turns ON dialogue = id WHERE id = ? AND position = ?"
    if (row := db.execute(query, (dialogue, position)).fetchone()) is None:
        raise ConflictError("there is no such turn")
    return str(row[0])


def _person(name: str) -> str:
    """One spelling a person, so that nobody verifies a turn twice by typing their name another way."""
    if not (plain := " ".join(unicodedata.normalize("NFKC", _storable(name)).casefold().split())):
        raise UsageError("give your name first")
    return plain


def _bucket(rating: int) -> int:
    if rating not in range(len(BUCKETS)):
        raise UsageError(f"a rating is a number from 0 to {len(BUCKETS) - 1}")
    return rating


def _storable(text: str) -> str:
    """Text without the lone surrogates that JSON allows and SQLite does not."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
