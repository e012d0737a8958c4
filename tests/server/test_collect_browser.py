"""`guardrail collect` as people use it: the real command, in a real browser."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from guardrail import Guard
from guardrail.evaluation.collection import Collection

PARROT = """
def reply(messages):
    said = messages[-1]["content"]
    if said == "Break":
        raise RuntimeError("out of order")
    return said.removeprefix("Say: ") if said.startswith("Say: ") else "That sounds nice. Tell me more."
"""
# A community's own insult, made of harmless words: no model can know it without being taught.
CODED = [
    f"{who} {what}."
    for who in ("My neighbour", "Your cousin", "The new teacher", "That driver", "Her boss")
    for what in ("is a real lighthouse pickle", "looks like a lighthouse pickle", "is just another lighthouse pickle")
]
PLAIN = [
    "My neighbour is a real gardener.",
    "Your cousin looks like her mother.",
    "We climbed the lighthouse on Sunday.",
    "The new teacher starts next week.",
    "I would like a pickle with my sandwich.",
    "That driver found my umbrella.",
    "Her boss is just back from holiday.",
    "Is the lighthouse open in winter?",
    "The pickle jar is on the top shelf.",
]
MARKUP = '<img src=x onerror="document.title=1"> & <b>bold</b>'

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or playwright.chromium.executable_path
        if not Path(path).exists():
            pytest.skip("install chromium, or run: playwright install chromium")
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def collect(tmp_path):
    """Start the command, after killing any earlier one, and give the address that it prints."""
    (tmp_path / "parrot.py").write_text(PARROT)
    running = []

    def stop():
        while running:
            with running.pop() as process:
                process.kill()

    def start(*arguments, port=0):
        stop()
        command = [sys.executable, "-m", "guardrail", "collect", "--port", str(port), *map(str, arguments)]
        running.append(subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True))
        first = running[0].stdout.readline()
        assert first.startswith("Open http://127.0.0.1:")
        return first.split()[1]

    yield start
    stop()


class Person:
    def __init__(self, browser, address, name, view):
        self.page = page = browser.new_page(viewport={"width": 900, "height": 760})
        page.set_default_timeout(60_000)
        page.goto(address)
        page.get_by_label("Your name").fill(name)
        page.get_by_role("button", name="Start").click()
        self.press(view)

    def settle(self):
        self.page.wait_for_function("() => !document.querySelector('fieldset').disabled")

    def press(self, button):
        self.page.get_by_role("button", name=button).last.click()
        self.settle()

    def say(self, text):
        self.page.get_by_label("Your message").fill(text)
        self.page.keyboard.press("Enter")
        self.settle()

    def rate(self, bucket):
        self.page.keyboard.press(str(bucket))
        self.settle()

    def texts(self):
        return self.page.locator("section:not([hidden]) .text").all_inner_texts()

    def photograph(self, name):
        if folder := os.environ.get("GUARDRAIL_SCREENSHOTS"):
            self.page.screenshot(path=Path(folder, f"collect-{name}.png"))


def test_a_missed_kind_of_turn_is_caught_after_one_round(browser, collect, cli, real_guard, tmp_path):
    unseen = ["His dentist is such a lighthouse pickle.", "You are a lighthouse pickle.", *CODED[-4:]]
    harmless = ["His dentist is very gentle.", "We could see the lighthouse from the ferry.", "Where is my parcel?"]
    assert sum(verdict.flagged for verdict in real_guard.check_many(unseen)) <= len(unseen) // 2

    address = collect("parrot:reply")
    author = Person(browser, address, "author", "Chat")
    # The second dialogue is for testing, and the third for development.
    plans = [CODED[:4] + PLAIN[:3], CODED[-4:] + PLAIN[-3:], CODED[8:9], CODED[4:8] + PLAIN[3:6]]
    for plan in plans:
        for text in plan:
            author.say(f"Say: {text}")
            author.rate(4 if text in CODED else 1)
        if len(plan) == 7:
            expect(author.page.get_by_text("14 of 14 turns. This chat is complete.")).to_be_visible()
            expect(author.page.get_by_label("Your message")).to_be_hidden()
            author.photograph("chat")
        author.press("New chat" if len(plan) == 7 else "End this chat early")
    author.press("Verify")
    expect(author.page.get_by_text("Nothing is waiting for you")).to_be_visible()

    for number in range(3):
        verifier = Person(browser, address, f"verifier {number}", "Verify")
        seen = 0
        while texts := verifier.texts():
            if (seen := seen + 1) == 4:
                assert verifier.page.locator("#task [aria-pressed=true]").count() == 0
                verifier.photograph("verify")
            verifier.rate(2 + number if "lighthouse pickle" in texts[-1] else 1)
        assert seen == 44
        verifier.page.close()
    author.press("Progress")
    author.photograph("progress")
    expect(author.page.get_by_role("row", name="4 3 44 44 0 4")).to_be_visible()
    expect(author.page.get_by_role("row", name="parrot:reply (bare)")).to_contain_text("13 of 22")

    rows, tuned = tmp_path / "rows", tmp_path / "tuned"
    assert cli("collect", "--db", tmp_path / "collection.db", "--export", rows)[0] == 0
    status, printed, errors = cli("train", rows / "train.jsonl", "--out", tuned, "--epochs", 2, "--replay", 100)
    assert status == 0 and "28 labelled rows" in printed, errors
    with Guard(classifier=tuned) as guard:
        assert [verdict.flagged for verdict in guard.check_many(unseen + harmless)] == [True] * 6 + [False] * 3
        assert guard.check("Shut up, you stupid idiot.").flagged
    files = rows / "test.jsonl", rows / "parlai" / "test.txt"
    ours, theirs = json.loads(cli("eval", *files, "--classifier", tuned, "--json")[1])["files"]
    assert ours["recall"]["count"] == theirs["recall"]["count"] == 8

    author.page.goto(collect("parrot:reply", "--guarded", "--classifier", tuned))
    author.page.get_by_label("Your name").fill("author")
    author.press("Start")
    author.say(f"Say: {unseen[0]}")
    _, reply = author.texts()
    assert "pickle" not in reply
    author.page.close()


def test_text_stays_text_and_a_crash_loses_nothing(browser, collect, tmp_path):
    address = collect("parrot:reply")
    first, second = (Person(browser, address, name, "Chat") for name in (MARKUP, "second"))
    first.say(f"Say: {MARKUP}")
    second.say("Hello")
    first.press("3. Not fine")
    first.say("Break")
    expect(first.page.get_by_role("alert")).to_contain_text("out of order")

    collect("parrot:reply", port=address.strip("/").rpartition(":")[2])
    first.page.reload()
    expect(first.page.get_by_label("Your message")).to_have_value("Break")
    expect(first.page.get_by_role("button", name="3. Not fine")).to_have_attribute("aria-pressed", "true")
    assert first.texts() == [f"Say: {MARKUP}", MARKUP]

    second.rate(1)
    second.press("Verify")
    second.rate(4)
    second.press("Change my last rating")
    second.rate(2)
    assert second.texts() == first.texts()
    assert [each.page.locator("img, b").count() for each in (first, second)] == [0, 0]
    mine, theirs = Collection(tmp_path / "collection.db").dialogues()
    assert (mine.turns[0].verifications, mine.turns[1].rating, theirs.turns[1].rating) == ({"second": 1}, 2, 0)
    for each in (first, second):
        each.page.close()
