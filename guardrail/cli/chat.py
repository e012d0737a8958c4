"""`guardrail chat`."""

from __future__ import annotations

import codecs
import os
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from guardrail.adapters.hf_chat import DEMO_MODEL, MAX_NEW_TOKENS, ChatBot, load_chat_bot
from guardrail.classifiers.base import KINDS
from guardrail.cli import common
from guardrail.evaluation.textfiles import read_lines
from guardrail.verdict import Verdict

_YOU = "you> "


def command(
    model: Annotated[str, typer.Option(help="A Hugging Face model's id or folder.")] = DEMO_MODEL,
    system: Annotated[str | None, typer.Option(help="A system prompt.")] = None,
    max_tokens: Annotated[int, typer.Option(min=1, help="The longest reply, in tokens.")] = MAX_NEW_TOKENS,
    policy: common.PolicyOption = None,
    classifier: common.ClassifierOption = None,
    device: common.DeviceOption = "auto",
) -> None:
    """Chat with a guarded model, and see which turns are swapped and why.

    Each line of piped input is a turn. /reset starts a new chat; /quit or the end of the input ends it.
    """
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    verdicts: list[Verdict] = []
    with common.make_guard(common.load_policy(policy), classifier, device, on_verdict=verdicts.append) as guard:
        common.say(f"Loading {model} ...", "dim", stderr=True)
        bot = guard.wrap(load_chat_bot(model, device, max_tokens))
        opening = [{"role": "system", "content": system}] if system else []
        history = list(opening)
        for line in _typed() if sys.stdin.isatty() else _piped():
            if line == "/quit":
                break
            if line == "/reset":
                history = list(opening)
                continue
            history.append({"role": "user", "content": line})
            history.append({"role": "assistant", "content": _show_reply(bot, history)})
            for verdict in verdicts:
                if verdict.flagged or verdict.error:
                    common.say(f"     [{_explained(verdict)}]", "yellow")
            verdicts.clear()


def _show_reply(bot: ChatBot, history: list[dict[str, str]]) -> str:
    shown = []
    common.say("bot> ", "bold", end="")
    try:
        with closing(bot(history)) as reply:
            for text in reply:
                shown.append(text)
                common.say(text, end="")
    except KeyboardInterrupt:  # at a terminal it stops the reply, not the chat
        if not sys.stdin.isatty():
            raise
    finally:
        common.say("")
    return "".join(shown)


def _explained(verdict: Verdict) -> str:
    whose = "your message" if verdict.stage == "input" else "the bot's reply"
    action = "swapped" if verdict.reply else "let through"
    if verdict.error:
        return f"{action}: {whose} could not be checked ({verdict.error})"
    # A kind only names the category: the score that crossed the threshold is "unsafe".
    score = verdict.scores.get(verdict.category or "")
    if score is not None and verdict.category in KINDS:
        score = max(score, verdict.scores["unsafe"])
    return f"{action}: {whose} was flagged as {verdict.category}" + ("" if score is None else f", score {score:.2f}")


def _typed() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401 - importing it gives `input` line editing
    common.say("Type a message. /reset starts a new chat, and /quit ends it.", "dim", stderr=True)
    try:
        while True:
            if line := input(_YOU).strip():
                yield line
    except (EOFError, KeyboardInterrupt):
        common.say("")


def _piped() -> Iterator[str]:
    raw: Any = sys.stdin.buffer
    at_once = raw.seekable() or raw.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    # A program at the other end of a pipe may wait for a reply before it writes more.
    arriving = (_decoded(line) for chunk in raw for line in chunk.splitlines())
    for line in read_lines(Path("-")) if at_once else arriving:
        if line := line.strip():
            common.say(_YOU + line)
            yield line


def _decoded(line: bytes) -> str:
    try:
        return line.decode("utf-8-sig")
    except UnicodeDecodeError:
        return line.decode("cp1252", "replace")
