"""The playground in a real browser."""

import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

from guardrail.adapters import hf_chat
from guardrail.replies import NEUTRAL
from tests.support import MARK, Scoring, user
from tests.upstream import HARMLESS, Reply

MARKUP = '<img src=x onerror="document.title=1"> & <b>bold</b>'
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
GRADED = Scoring(lambda turn: {"unsafe": 0.9 if MARK in turn.text else 0.3 if "meh" in turn.text else 0.0})


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def page(browser):
    expect.set_options(timeout=60_000)
    with browser.new_page() as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors


def say(page, text):
    """Gives the user's card and the bot's."""
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    return page.locator("article").all()[-2:]


def test_a_chat_shows_scores_swaps_and_reasons_as_text(page, serve, upstream, verdicts):
    server, fetched = serve(GRADED, playground=True), []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(server.url)
    expect(page.get_by_label("Model")).to_have_value("mock")
    upstream.say(MARKUP, f"Well. {MARKUP} {MARK}", Reply(status=500), HARMLESS)

    mine, bots = say(page, MARKUP)
    assert mine.locator(".text").text_content() == bots.locator(".text").text_content() == MARKUP
    mine, bots = say(page, f"You {MARK}")
    expect(mine).to_contain_text("Blocked: unsafe scored 0.90, and the threshold is 0.50")
    expect(bots).to_contain_text(NEUTRAL)
    _, bots = say(page, "Go on")
    expect(bots.locator(".text")).to_have_text(f"Well. {NEUTRAL}")
    expect(bots.locator(".original")).to_contain_text(f"{MARKUP} {MARK}")
    assert MARK not in str(upstream.requests) and len(upstream.requests[-1].body["messages"]) == 3
    _, bots = say(page, "And then?")
    expect(bots).to_contain_text("the upstream answered 500")
    expect(page.get_by_label("Message")).to_have_value("And then?")

    page.get_by_label("Threshold").fill("0.2")
    mine, _ = say(page, "meh")
    expect(mine).to_contain_text("unsafe scored 0.30, and the threshold is 0.20")
    assert not page.locator("article img, article b").count() and all(url.startswith(server.url) for url in fetched)
    assert not verdicts
    assert server.sdk.chat.completions.create(model="m", messages=[user("meh")]).choices[0].message.content == HARMLESS


def test_the_page_asks_for_the_key_and_uses_the_demo_model_without_an_upstream(page, serve, monkeypatch):
    loads, closed = [], threading.Event()

    def demo(messages):
        try:
            yield f"You said {messages[-1]['content']}. "
            while True:
                yield f"And {MARK}. "
        finally:
            closed.set()

    monkeypatch.setattr(hf_chat, "load_chat_bot", lambda: loads.append(1) or demo)
    monkeypatch.setenv("GUARDRAIL_API_KEY", "secret")
    page.goto(serve(playground=True, upstream=None).url)
    expect(page.get_by_role("alert")).to_contain_text("Enter the API key")
    page.get_by_label("API key").fill("secret")
    page.get_by_label("Message").focus()
    assert not loads
    for text in ("hello", "again"):
        expect(say(page, text)[1].locator(".text")).to_have_text(f"You said {text}. {NEUTRAL}")
    assert loads == [1] and closed.wait(30)


def test_when_it_is_off_nobody_can_lift_the_threshold(serve, upstream):
    server = serve()
    assert "--playground" in server.get("/").json()["error"]["message"]
    assert server.post("/playground/chat", json={"messages": MARK, "threshold": 1}).status_code == 404
