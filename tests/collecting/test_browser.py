"""The raters' page in headless Chromium. Its clock moves only when a test says so.

With BPG_TEST_FIREFOX set to the path of an ordinary Firefox, the tests run in that instead.
Firefox 153 ESR needs Playwright 1.61: 1.66 sends it a command that it does not know.
"""

import os
import shutil
import threading

import pytest

from tests.collecting.conftest import MARKUP, finish, plan_of, replies
from tests.collecting.proxy import https_proxy
from tests.data.data_files import assistant, user

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
FIREFOX = os.environ.get("BPG_TEST_FIREFOX")
pytestmark = pytest.mark.skipif(
    not (CHROMIUM or FIREFOX or os.environ.get("BPG_TEST_BROWSER")),
    reason="Chromium is not on the PATH",
)
DESK = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}
CODE = "\n    if x:\n\t    return '<b>é👍'  \n\n"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        if FIREFOX:
            yield driver.firefox.launch(channel="moz-firefox", executable_path=FIREFOX)
        else:
            yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser):
    """Opens a link. Afterwards, no page may have had an error or fetched from another place."""
    contexts, faults = [], []

    def open_page(link, device=DESK):
        contexts.append(browser.new_context(**device, ignore_https_errors=True))
        page, home = contexts[-1].new_page(), "/".join(link.split("/")[:3]) + "/"
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda x: x.url.startswith(home) or faults.append(x.url))
        page.clock.install(time=0)
        page.clock.pause_at(1000)
        page.goto(link)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults


def pause(page, milliseconds=600):
    page.clock.run_for(milliseconds)


def done(page, count):
    """Waits for the page after `count` answers."""
    expect(page.locator("#count")).to_contain_text(f"{count} of")


def press(page, keys, count):
    pause(page)
    page.keyboard.type(keys)
    pause(page, 400)
    done(page, count)


def tap(page, value):
    press = page.click if FIREFOX else page.tap  # Playwright sends no touches to Firefox.
    press(f"button[value='{value}']", force=True)


def paste(page, text):
    """In Firefox, `fill` presses a key for each character."""
    page.focus("textarea")
    page.eval_on_selector("textarea", "(box, text) => { box.value = text; }", text)
    page.dispatch_event("textarea", "input")


def until(page, selector, text):
    """Lets the page's retries and polls run."""
    for _ in range(600):
        if text in page.inner_text(selector):
            return
        pause(page, 2000)
        page.wait_for_timeout(50)
    raise AssertionError(page.inner_text(selector))


@pytest.mark.parametrize("side_by_side", [False, True])
def test_two_raters_finish_by_keys_and_on_a_phone(side_by_side, hosting, visit):
    server = hosting(replies(2), ["ana", "ben"], "Is it **kind**?", side_by_side=side_by_side)
    for name, device in (("ana", DESK), ("ben", PHONE)):
        page, count = visit(server.links[name], device), 0
        assert page.inner_text("#rubric strong") == "kind"
        while likes := ["Gladly" in text for text in page.locator(".reply").all_inner_texts()]:
            assert page.inner_text("#question .text").endswith(MARKUP)
            value, count = "ab"[likes[1]] if side_by_side else str(2 * likes[0]), count + 1
            if name == "ana":
                press(page, value, count)
            else:
                pause(page)
                tap(page, value)
                done(page, count)
        assert "Your share is done" in page.inner_text("main")
    said = [(x["completion"][:3], x.get("rating", x.get("outcome"))) for x in server.rows()]
    low, high = ("loss", "win") if side_by_side else (0, 2)
    assert sorted(said) == [("Gla", high)] * 4 + [("No.", low)] * 4


def test_only_a_deliberate_key_counts(hosting, visit):
    server = hosting(best=10)
    page = visit(server.links["ana"])
    press(page, "10", 1)
    page.keyboard.press("7")  # It lands on a question that has only just appeared.
    pause(page, 2000)
    press(page, "33", 2)
    pause(page)
    for key in ("ArrowLeft", "ArrowRight", "ArrowDown", "Enter"):
        page.keyboard.press(key)
        pause(page)
    page.keyboard.type("2 is a bit stingy, as usual")
    pause(page, 2000)
    assert page.input_value("textarea") == "2 is a bit stingy, as usual"
    page.keyboard.press("Escape")
    press(page, "0", 3)
    assert server.given() == [(10, ""), (3, ""), (0, "2 is a bit stingy, as usual")]


def test_only_a_deliberate_tap_on_replies_that_were_seen_counts(hosting, visit):
    rows = replies(2, [f"{word}\n\n" * 60 for word in ("No.", "Gladly.")])
    server = hosting(rows, side_by_side=True)
    page = visit(server.links["ana"], PHONE)
    tap(page, "tie")
    expect(page.locator("#problem")).to_contain_text("Read this reply too")
    expect(page.locator(".reply h2").last).to_be_in_viewport()
    expect(page.locator("#question")).to_be_in_viewport(ratio=0.99)
    assert server.given() == []
    pause(page)
    tap(page, "tie")
    done(page, 1)
    tap(page, "skip")  # The second of a double tap.
    pause(page, 2000)
    page.reload()
    assert server.given() == [(0.5, "")]


def test_typed_work_arrives_exactly(hosting, visit):
    server, text = hosting(), CODE + "x" * 20_000
    page = visit(server.links["ana"])
    paste(page, text)
    page.reload()
    press(page, "s", 1)
    assert [row.get("correction") for row in server.rows()] == [text]
    page.fill("textarea", "For the second.")
    page.keyboard.press("Escape")
    press(page, "u", 0)
    assert page.input_value("textarea") == text
    server.stop()
    press(page, "2", 0)
    expect(page.locator("#problem")).to_contain_text("Not saved yet")
    server.start()
    until(page, "#count", "1 of")
    assert (server.given(), page.input_value("textarea")) == ([(2, text)], "For the second.")
    paste(page, "x" * 100_001)
    page.keyboard.press("Escape")
    press(page, "2", 1)
    expect(page.locator("#problem")).to_contain_text("100,000 characters")
    assert len(page.input_value("textarea")) == 100_001


def test_the_organiser_sets_a_rater_aside_and_closes_the_round(hosting, visit):
    server = hosting(replies(4), ["ana", "ben"], overlap=0)
    finish(server.links["ana"])
    page, organiser = visit(server.links["ana"]), visit(server.links["organiser"])
    organiser.click("button[value='ben']")
    expect(organiser.locator(".warning")).to_contain_text("Set aside")
    until(page, "main", "The reply to rate")  # The waiting page moves on by itself.
    press(page, "s", 5)
    organiser.click("#closing summary")
    organiser.click("button[name='close']")
    expect(organiser.locator("#verdict")).to_contain_text("The round is closed")
    press(page, "1", 5)
    expect(page.locator("#problem")).to_contain_text("was not counted")
    server.stop()
    server.start()
    page.reload()
    assert "closed the ratings" in page.inner_text("main")
    assert len(server.rows()) == 4


def test_helpers_get_different_questions_and_a_skip_goes_to_another(hosting, visit):
    server = hosting(replies(6, ["No."]), ["ana", "ben", "chi"], overlap=0)
    pages = []
    for name in ("ana", "ben"):
        finish(server.links[name])
        pages.append(visit(server.links[name]))
        pages[-1].click("text=Help with")
    asked = [page.inner_text(".reply") for page in pages]
    assert asked[0] != asked[1]
    press(pages[0], "s", 3)
    press(pages[1], "1", 3)
    assert pages[1].inner_text(".reply") == asked[0]


def test_behind_an_https_proxy_links_work_or_explain_themselves(hosting, visit, tmp_path):
    with https_proxy(tmp_path) as proxy:
        server = hosting(replies(1, ["No."]), public_url=proxy.url)
        proxy.target = server.round.port
        page = visit(server.links["ana"])
        proxy.target = None
        press(page, "1", 0)
        expect(page.locator("#problem")).to_contain_text("Not saved yet")
        proxy.target = server.round.port
        until(page, "main", "Your share is done")
        server.round.add_wave(plan_of(replies(1, ["Gladly."])))
        until(page, "main", "Gladly.")
        press(page, "2", 2)
        assert server.given() == [(1, ""), (2, "")]
        for link in (server.links["ana"][:-3], server.links["ana"] + "/"):
            page.goto(link)
            expect(page.locator(".card")).to_contain_text("Ask the organiser")
            expect(page.locator(".card")).to_have_css("text-align", "center")


def test_replies_look_as_they_would_to_the_bot_s_users(hosting, visit):
    call = {"function": {"name": "look_up", "arguments": '{"order": "A-17"}'}}
    prompt = [user("Hello"), assistant("Hi\n\n" * 40), user("Where is it?")]
    prompt += [assistant(None, tool_calls=[call]), {"role": "tool", "content": "In Leeds."}]
    text = (
        "<think>They want the place.</think>**Here** \u202aq\u202c\n\n| a |\n|--:|\n| 1 |\n\n"
        "![map](http://127.0.0.1:9/x.png) [track](http://127.0.0.1:9/y) <script>alert(1)</script>"
        "\n\nהרץ `f(x);` כך:\n\n```\nprint('שלום');\n```\n" + "\nMore.\n" * 50
    )
    page = visit(hosting([{"prompt": prompt, "completion": text}]).links["ana"])
    shown = page.inner_text("main")
    wanted = ("They want the place.", "look_up", "order: A-17", "In Leeds.", "<script>")
    assert [word for word in wanted if word not in shown] == []
    assert "\u202aq" in page.text_content("main")
    assert (page.inner_text(".reply strong"), page.inner_text(".reply td")) == ("Here", "1")
    assert page.locator(".reply :is(a, img, script)").count() == 0
    expect(page.locator(".reply p:has(code)")).to_have_css("direction", "rtl")
    for code in page.locator(".reply code").all():
        expect(code).to_have_css("direction", "ltr")
    expect(page.locator(".reply strong")).to_be_in_viewport()
    page.evaluate("window.scrollTo(0, document.body.scrollHeight)")
    expect(page.locator("#question")).to_be_in_viewport(ratio=0.99)


def test_keys_work_in_any_layout_and_a_phone_has_room(hosting, visit):
    server = hosting(best=10)
    page = visit(server.links["ana"])
    for count, key in enumerate(({"key": "ы", "code": "KeyS"}, {"key": "é", "code": "Digit2"}), 1):
        page.dispatch_event("main", "keydown", key)
        pause(page, 400)
        done(page, count)
        pause(page)
    page = visit(server.links["ana"], PHONE)
    tap(page, "4")
    done(page, 3)
    assert server.given() == [(None, ""), (2, ""), (4, "")]
    assert page.locator(".bar").bounding_box()["height"] < 700 / 6
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    colours = "all => all.map(button => getComputedStyle(button).backgroundColor)"
    assert len(set(page.locator(".bar button").evaluate_all(colours))) == 1


def test_a_chat_takes_lines_shows_work_and_holds_up_nobody_else(hosting, visit):
    released = threading.Event()

    def bot(messages):
        is_long = "\n" in messages[-1]["content"]
        assert not is_long or released.wait(60)
        record = {"prompt": messages, "completion": [assistant("Noted.")], "finish_reason": "stop"}
        return record | {"sample_id": str(is_long)}, "It saw only the end." * is_long

    server = hosting(raters=["ana", "ben"], bot=bot)
    ana, ben = (visit(server.links[name] + "?view=chat") for name in ("ana", "ben"))
    for key in ("a", "Shift+Enter", " ", "b", "Enter"):
        ana.keyboard.press(key)
    expect(ana.locator("#working")).to_be_visible()
    ben.keyboard.type("Hi\n")
    expect(ben.locator(".reply")).to_contain_text("Noted.")
    released.set()
    expect(ana.locator(".warning")).to_contain_text("saw only the end")
    pause(ana)
    ana.click("button[value='2']")
    expect(ana.locator("textarea[name='message']")).to_have_value("")
    assert [(row["prompt"], row["rating"]) for row in server.rows()] == [([user("a\n b")], 2)]
