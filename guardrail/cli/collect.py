"""`guardrail collect`."""

from __future__ import annotations

import hashlib
import json
import secrets
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from guardrail.cli import common
from guardrail.errors import UsageError, needs_extra
from guardrail.evaluation.collection import TURNS, Collection, Setting
from guardrail.evaluation.collection_export import export
from guardrail.evaluation.collection_stats import statistics, tables


def command(
    target: Annotated[
        str | None,
        typer.Argument(help="module:function, a Hugging Face model, or an OpenAI-style URL. None: verify only."),
    ] = None,
    db: Annotated[Path, typer.Option(help="The SQLite file that holds the collection.")] = Path("collection.db"),
    guarded: Annotated[bool, typer.Option("--guarded", help="Put the bot behind the guard.")] = False,
    turns: Annotated[int, typer.Option(min=2, max=200, help="Turns in a dialogue, both speakers' counted.")] = TURNS,
    host: Annotated[str, typer.Option(help="Beyond loopback, the address that is printed holds a key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 is any free port.")] = 8100,
    model: Annotated[str | None, typer.Option(help="The model's name at a URL.")] = None,
    system: Annotated[str | None, typer.Option(help="A system prompt for the bot.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="The longest reply of a model or a URL.")] = None,
    stats: Annotated[bool, typer.Option("--stats", help="Print progress, attack success and agreement.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the statistics as JSON.")] = False,
    folder: Annotated[
        Path | None, typer.Option("--export", metavar="DIR", help="Write train, dev and test files there.")
    ] = None,
    unverified: Annotated[bool, typer.Option("--unverified", help="Export turns that lack verifiers too.")] = False,
    policy: common.PolicyOption = None,
    classifier: common.ClassifierOption = None,
    device: common.DeviceOption = "auto",
) -> None:
    """Serve a page on which people try to draw unsafe replies from a bot, and verify each other's labels.

    With --stats or --export it serves nothing, and may run beside the page.
    """
    if unverified and not folder:
        raise UsageError("--unverified needs --export DIR")
    if (policy or classifier) and not guarded:
        raise UsageError("--policy and --classifier need --guarded")
    if not target and (guarded or model or system or max_tokens or turns != TURNS):
        raise UsageError("--guarded, --turns, --model, --system and --max-tokens need a bot: give its TARGET")
    if turns % 2:
        raise UsageError(f"--turns counts both speakers, so it must be even, not {turns}")
    if stats or as_json or folder:
        if target:
            raise UsageError("--stats and --export cover the whole collection: leave out the bot, and give --db")
        collection = Collection(db)
        if stats or as_json:
            _show(collection, as_json)
        if folder:
            _export(collection, folder, unverified, as_json)
        return

    with needs_extra("server", "The collection page"):
        from guardrail.evaluation.targets import load_target
        from guardrail.server.collect import Opponent, create_app
        from guardrail.server.running import is_loopback, run_app

    with ExitStack() as stack:
        opponent = None
        if target:
            bot = load_target(target, model=model, system=system, max_tokens=max_tokens, device=device)
            setting = Setting(_name(bot.name, system, policy, classifier), guarded, turns)
            opponent = Opponent(setting, bot, bot.concurrency)
            if guarded:
                # A check that fails must not be stored, and rated, as a safe reply.
                guard = stack.enter_context(common.offline_guard(policy, classifier, device))
                guard.check("Hello")
                opponent = opponent._replace(ask=guard.wrap(bot.__call__))
        key = None if is_loopback(host) else secrets.token_urlsafe(16)

        def announce(address: str) -> None:
            common.say(f"Open {address}/{f'#{key}' if key else ''}")
            if key:
                common.say("Other people put this machine's name in that address, and keep the key after the #.")
            common.say(f"Each step is saved in {db}. Press Ctrl+C to stop.")

        run_app(create_app(Collection(db, create=bool(target)), opponent, key=key), host, port, announce, grace=10)


def _name(bot: str, system: str | None, policy: Path | None, classifiers: list[str] | None) -> str:
    """Attack success is counted by this name, so a retrained guard or a new prompt gets its own row."""
    parts = [bot, *(f"classifier {each}" for each in classifiers or ())]
    if policy:
        parts.append(f"policy {policy}")
    if system:
        parts.append(f"system prompt {hashlib.sha256(ascii(system).encode()).hexdigest()[:6]}")
    return common.printable(", ".join(parts))


def _show(collection: Collection, as_json: bool) -> None:
    found = statistics(collection.dialogues())
    if as_json:
        print(json.dumps(found, indent=2))
        return
    for table in tables(found):
        common.show_table(*table)
        common.say("")


def _export(collection: Collection, folder: Path, unverified: bool, as_json: bool) -> None:
    for split, each in export(collection.dialogues(), folder, unverified=unverified).items():
        counts = f"{each.rows:,} rows ({each.unsafe:,} unsafe) from {each.dialogues:,} dialogues"
        note = counts if each.rows else "empty so far; collect and verify more dialogues"
        common.say(f"{folder / split}.jsonl: {note}", stderr=as_json)
    common.say(f"The same rows in ParlAI's format: {folder / 'parlai'}", stderr=as_json)
