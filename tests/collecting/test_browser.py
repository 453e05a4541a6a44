"""Two raters finish a blind round in headless Chromium: one by keys, one on a phone."""

import os
import shutil

import pytest

import bpg_jax
from tests.collecting.conftest import MARKUP
from tests.support import lines

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
pytestmark = pytest.mark.skipif(
    not CHROMIUM and not os.environ.get("BPG_TEST_BROWSER"), reason="Chromium is not on the PATH"
)
DEVICES = {
    "ana": {"viewport": {"width": 1280, "height": 800}},
    "ben": {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True},
}


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


def answer(page, by_keys):
    likes = ["Gladly" in text for text in page.locator(".reply .text").all_inner_texts()]
    value, done = (
        str(2 * likes[0]) if len(likes) == 1 else "ab"[likes[1]],
        page.inner_text("#count"),
    )
    if by_keys:
        page.keyboard.press(value)
    else:
        page.tap(f"button[value='{value}']")
    playwright.expect(page.locator("#count")).not_to_have_text(done, timeout=30_000)


@pytest.mark.parametrize("flags", [(), ("--side_by_side",)])
def test_two_raters_finish_a_blind_round(flags, browser, collecting, tmp_path):
    server, addresses = collecting("--rubric=Is it kind?", *flags), []
    for name, device in DEVICES.items():
        page = browser.new_context(**device).new_page()
        page.on("request", lambda request: addresses.append(request.url))
        page.goto(server.links[name])
        assert "Is it kind?" in page.inner_text("main")
        if name == "ana":
            first = page.inner_text(".replies")
            answer(page, by_keys=True)
            page.keyboard.press("u")
            playwright.expect(page.locator(".replies")).to_have_text(first, use_inner_text=True)
            page.keyboard.press("c")
            page.keyboard.type("Yes, at 1, as usual.")  # Its letters are keys too.
            page.keyboard.press("Escape")
        while page.locator(".reply").count():
            assert page.inner_text(".turn.user .text").endswith((MARKUP, "Bye"))
            assert (
                page.evaluate("document.documentElement.scrollWidth") <= device["viewport"]["width"]
            )
            answer(page, by_keys=name == "ana")
        assert "Your share is done" in page.inner_text("main")
    page.goto(server.links["organiser"])
    assert "Better: the candidate" in page.inner_text("#verdict")
    server.stop()
    assert all(address.startswith(f"http://127.0.0.1:{server.port}/") for address in addresses)
    assert bpg_jax.compare("rated.alpha.jsonl", "rated.omega.jsonl").verdict == "better"
    corrections = {
        (row["rater"], row["correction"])
        for row in lines(tmp_path / "rated.jsonl")
        if "correction" in row
    }
    assert corrections == {("ana", "Yes, at 1, as usual.")}


def test_an_answer_given_while_the_server_is_down_is_sent_later(browser, collecting):
    server, page = collecting(), browser.new_page()
    page.goto(server.links["ana"])
    server.kill()
    page.keyboard.press("1")
    playwright.expect(page.locator("#problem")).to_contain_text("Not saved yet")
    server.start()
    playwright.expect(page.locator("#count")).to_contain_text("1 of", timeout=30_000)
    assert server.stop().startswith("1 answer ")
