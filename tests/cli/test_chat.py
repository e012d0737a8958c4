import io
import os
import sys
import threading

import pytest

from guardrail import Guard
from guardrail.classifiers import WordList
from guardrail.cli import chat, common
from tests.support import MARK, bot, user


@pytest.fixture
def asked(monkeypatch):
    """The chats that reach a bot that echoes, but is rude to Bob."""
    chats = []

    def reply(messages):
        chats.append(messages)
        text = messages[-1]["content"]
        yield "Hello. "
        if text == "Interrupt":
            raise KeyboardInterrupt
        yield f"You {MARK}." if text == "Bob" else f"You said {text}"

    monkeypatch.setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    monkeypatch.setattr(chat, "load_chat_bot", lambda *_: reply)
    words = WordList([MARK])
    monkeypatch.setattr(common, "make_guard", lambda policy, *_, **more: Guard(policy, classifier=words, **more))
    return chats


@pytest.fixture
def pipe_in(monkeypatch):
    def connect(data):
        reading, writing = os.pipe()
        os.write(writing, data)
        os.close(writing)
        opened.append(os.fdopen(reading))
        monkeypatch.setattr(sys, "stdin", opened[-1])

    opened = []
    yield connect
    for file in opened:
        file.close()


def test_it_shows_which_turns_were_swapped_and_why(cli, asked, pipe_in, tmp_path):
    (tmp_path / "policy.toml").write_text('replies = { default = "No thanks." }')
    pipe_in(f"{MARK}\n\nBob\nAnn\n".encode())
    status, out, _ = cli("chat", "--policy", tmp_path / "policy.toml")
    assert status == 0
    assert out.splitlines() == [
        f"you> {MARK}",
        "bot> No thanks.",
        "     [swapped: your message was flagged as unsafe, score 1.00]",
        "you> Bob",
        "bot> Hello. No thanks.",
        "     [swapped: the bot's reply was flagged as unsafe, score 1.00]",
        "you> Ann",
        "bot> Hello. You said Ann",
    ]
    assert asked[-1] == [user("Bob"), bot("Hello. No thanks."), user("Ann")]


def test_shadow_mode_says_what_it_let_through(cli, asked, pipe_in, tmp_path):
    (tmp_path / "policy.toml").write_text('mode = "shadow"')
    pipe_in(b"Bob\n")
    assert f"You {MARK}.\n     [let through: the bot's reply" in cli("chat", "--policy", tmp_path / "policy.toml")[1]


def test_reset_keeps_the_system_prompt_and_quit_ends(cli, asked, pipe_in):
    pipe_in(b"One\n/reset\nTwo\n/quit\nThree\n")
    cli("chat", "--system", "Be brief.")
    assert asked[-1] == [{"role": "system", "content": "Be brief."}, user("Two")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_piped_text_may_be_saved_in_any_usual_way(cli, asked, pipe_in, encoding):
    pipe_in("Café\r\nTwo\rThree".encode(encoding))
    cli("chat")
    assert [messages[-1]["content"] for messages in asked] == ["Café", "Two", "Three"]


def test_an_ascii_terminal_gets_escapes(cli, asked, pipe_in, monkeypatch):
    pipe_in("Café\n".encode())
    monkeypatch.setattr(sys, "stdout", screen := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert cli("chat")[0] == 0
    assert b"You said Caf\\xe9" in screen.buffer.getvalue()


def test_text_cannot_drive_the_terminal(cli, asked, pipe_in):
    pipe_in(b"[red]a\x1b[2Jb\n")
    assert cli("chat")[1] == "you> [red]a\\x1b[2Jb\nbot> Hello. You said [red]a\\x1b[2Jb\n"


def test_a_piped_line_is_answered_before_the_pipe_closes(cli, asked, monkeypatch):
    reading, writing = os.pipe()
    answered, waited = threading.Event(), []

    def drive():
        os.write(writing, b"One\n")
        waited.append(answered.wait(30))
        os.close(writing)

    monkeypatch.setattr(chat, "load_chat_bot", lambda *_: lambda _: (answered.set() or text for text in ["Hi."]))
    with os.fdopen(reading) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        threading.Thread(target=drive).start()
        cli("chat")
    assert waited == [True]


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_at_a_terminal_ctrl_c_stops_a_reply_and_the_chat_goes_on(cli, asked, monkeypatch):
    monkeypatch.setattr(sys, "stdin", Terminal("Interrupt\n\nAnn\n"))
    status, out, _ = cli("chat")
    assert status == 0
    assert "You said Ann" in out
    assert asked[-1] == [user("Interrupt"), bot("Hello. "), user("Ann")]


def test_a_model_that_cannot_be_loaded_is_one_line_of_error(cli, pipe_in, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    pipe_in(b"Hi\n")
    status, _, errors = cli("chat", "--model", tmp_path)
    assert status == 2
    assert errors.splitlines()[-1].startswith(f"error: cannot load the model {tmp_path}")
