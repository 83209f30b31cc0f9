"""The HTML report as a user sees it in a browser."""

import random
import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from agentgate.gate.change_gate import compare_runs
from agentgate.report.page.page_data import PageExtras
from agentgate.report.page.render import render_page
from tests.project import Project
from tests.report import shop
from tests.report.browser import chromium
from tests.report.pages import read_blocks
from tests.report.synthetic_runs import make_random_run

expect.set_options(timeout=30_000)
REGRESSED = ["refund-once", "refund-twice", "two-turns", "polite", shop.ODD, "echo-0"]


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("shop"))
    assert shop.build_history(project).json["headline"] == "6 cases regressed"
    assert project.cli("report", "--html", "page.html").code == 0
    return (project / "page.html").as_uri()


@pytest.fixture
def page(browser, url):
    """Whatever a test does in it, it must load nothing, break no policy and raise no error."""
    page, loaded, problems = browser.new_page(), [], []
    page.on("request", lambda request: loaded.append(request.url.partition("#")[0]))
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error.stack))
    page.goto(url)
    expect(page.locator("h1")).to_be_visible()
    yield page
    page.close()
    assert (set(loaded), problems) == ({url}, [])


def listed(page):
    return page.locator(".cases tbody a")


def open_case(page, name):
    page.keyboard.press("2")
    listed(page).get_by_text(name, exact=True).click()
    expect(page.locator("#case-title")).to_contain_text(name)
    return page.get_by_role("dialog")


def sides(drawer, title):
    return drawer.locator(".part", has=drawer.page.get_by_role("heading", name=title)).locator(".sides > div")


def test_the_verdict_and_its_causes_come_first(page):
    expect(page.locator("h1")).to_have_text("6 cases regressed")
    cause = page.locator(".cause").first
    expect(cause.locator("h3")).to_contain_text("issue_refund.amount is now 2500, was 25")
    expect(cause).to_be_in_viewport()
    expect(page.get_by_role("row", name="floor escalation required")).to_contain_text("Broken in 1")
    cause.get_by_role("link", name="refund-twice").click()
    expect(page.locator("#case-title")).to_have_text("Regressedrefund-twice")


def test_cases_are_filtered_and_searched(page):
    page.get_by_role("link", name="6 Regressed").click()
    expect(listed(page)).to_have_text(REGRESSED)
    page.get_by_label("Tag", exact=True).select_option("smoke")
    expect(listed(page)).to_have_text(["refund-once", "polite"])
    page.get_by_label("Suite", exact=True).select_option("chat")
    expect(listed(page)).to_have_text(["polite"])
    page.get_by_role("button", name="Passing").click()
    page.get_by_role("link", name="Clear the filters").click()
    expect(listed(page)).to_have_count(100)
    page.get_by_role("button", name="Show more").click()
    expect(listed(page)).to_have_count(shop.CASES)
    for words, found in {"GO away": ["polite"], "1077 lookup_order": ["two-turns"], ".*": []}.items():
        page.get_by_role("searchbox").fill(words)
        expect(listed(page)).to_have_text(found)


def test_a_case_shows_both_sides_with_the_first_difference_marked(page):
    drawer = open_case(page, "two-turns")
    expect(drawer.locator(".turn pre")).to_have_text(["hello", "refund 1077"])
    expect(drawer.locator(".first")).to_have_text("First difference, at step 3")
    differing = drawer.locator(".first + .steps")
    expect(differing.locator("b")).to_have_text(["issue_refund"] * 2)
    expect(differing.locator("del, ins")).to_have_text(["25", "2500"])
    expect(drawer.locator(".step.added")).to_have_count(1)
    page.reload()
    expect(page.locator("#case-title")).to_contain_text("two-turns")
    page.go_back()
    expect(drawer).to_be_hidden()


def test_every_trial_judge_reason_and_contract_value_can_be_read(page):
    drawer = open_case(page, "polite")
    expect(sides(drawer, "Judges and scores").locator(".reason")).to_have_text(["it apologises", "curt"])
    trials = drawer.get_by_role("radio").count()
    drawer.get_by_text("Every trial").click()
    expect(drawer.locator(".every tbody tr")).to_have_count(trials)
    assert trials > 10
    drawer.get_by_role("radio", name="Trial 1: passed").check()
    expect(sides(drawer, "Outcome").first).to_contain_text("keeps only the newest reply")
    expect(drawer.locator(".first")).to_have_count(0)
    drawer.get_by_label("Close").click()
    expect(drawer).to_be_hidden()
    open_case(page, "unsure")
    expect(sides(drawer, "Contracts")).to_contain_text([re.compile("Held.*0.9"), re.compile("Broken.*0.4")])


def test_another_baseline_gives_what_is_true_of_that_pair(page):
    expect(page.locator(".remark")).to_be_hidden()
    page.locator("#base").select_option("2")
    expect(page.locator(".remark")).to_contain_text("no new trials")
    # One pass on the other side proves nothing, so the same failures are no longer called regressions.
    expect(page.locator(".legend")).to_contain_text("Passing")
    expect(page.locator(".legend")).not_to_contain_text("Regressed")
    page.get_by_role("link", name="Cases").first.click()
    expect(page.get_by_role("row", name="refund-once").locator(".fraction").first).to_have_text("1/1")
    page.keyboard.press("1")
    page.get_by_label("Swap the two runs").click()
    expect(page.locator("#run")).to_have_value("2")
    page.locator("#base").select_option("1")
    expect(page.locator("h1")).to_have_text("No regression found")
    expect(page.locator(".remark")).to_be_hidden()


def test_agent_text_stays_text(page):
    expect(page.locator("#panel-overview")).to_contain_text(shop.MARKUP)
    drawer = open_case(page, shop.ODD)
    expect(drawer.locator(".said").first).to_have_text(shop.MARKUP)
    expect(drawer.locator(".step b")).to_have_text(shop.MARKUP)
    expect(drawer.locator(".step").last).to_contain_text("\\u202e")
    page.keyboard.press("j")
    expect(sides(drawer, "What it printed").last).to_contain_text(shop.MARKUP)
    assert page.title().endswith("Fail · agentgate")
    expect(page.locator("img, body style, main script, dialog script")).to_have_count(0)


def test_without_scripts_the_verdict_is_still_there_as_text(browser, url):
    page = browser.new_page(java_script_enabled=False)
    page.goto(url)
    text = page.locator("#plain").inner_text()
    assert ("FAIL: 6 cases regressed" in text, shop.MARKUP in text, page.locator("img").count()) == (
        True,
        True,
        0,
    )
    page.close()


def test_the_policy_lets_no_markup_script_or_request_through(browser, url, serve):
    server, page = serve(lambda request: {}), browser.new_page()
    page.goto(url)
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>'")
    post = (
        "url => fetch(url, {method: 'POST', mode: 'no-cors', body: '{}'}).then(() => 'sent', () => 'refused')"
    )
    assert (page.evaluate(post, server.url), server.connections) == ("refused", 0)
    page.close()


def test_the_keyboard_reaches_everything(page):
    press = page.keyboard.press
    press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.type("refund 10")
    expect(listed(page)).to_have_text(REGRESSED[:3])
    for key in ("Tab", "Tab", "Tab", "j", "j", "k"):
        press(key)
    expect(listed(page).first).to_be_focused()
    press("Enter")
    expect(page.locator("#case-title")).to_contain_text("refund-once")
    for key in ("Tab", "Tab", "ArrowRight"):
        press(key)
    expect(page.get_by_role("radio", name="Trial 2: failed")).to_be_checked()
    press("j")
    expect(page.locator("#case-title")).to_contain_text("refund-twice")
    press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(listed(page).first).to_be_focused()
    press("3")
    expect(page.locator(".chart")).to_have_count(3)
    page.get_by_role("group", name="Cost a trial").focus()
    expect(page.locator(".chart:focus .tip")).to_contain_text("$0.0020Run")
    press("Home")
    expect(page.locator(".chart:focus .tip")).to_contain_text("Baseline")
    press("4")
    expect(page.locator("#panel-flaky tbody a")).to_have_text(["coin"])


def test_it_is_light_dark_narrow_and_printable(page):
    html, light, dark = page.locator("html"), "rgb(246, 247, 249)", "rgb(13, 15, 20)"
    expect(html).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(html).to_have_css("background-color", dark)
    page.get_by_label("Switch between light and dark").click()
    expect(html).to_have_css("background-color", light)
    page.set_viewport_size({"width": 360, "height": 700})
    for key, tab in enumerate(("overview", "cases", "trends", "flaky", "models"), 1):
        page.keyboard.press(str(key))
        expect(page.locator(f"#panel-{tab}")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.emulate_media(media="print")
    for part in ("h1", ".cases table", ".chart", "#panel-flaky table"):
        expect(page.locator(part).first).to_be_visible()
    expect(page.locator("nav")).to_be_hidden()


def test_an_address_that_names_nothing_shows_the_run(page, url):
    page.goto(f"{url}#run=99&base=constructor&tab=__proto__&case=none&show=toString")
    page.reload()
    expect(page.locator("h1")).to_have_text("6 cases regressed")


def test_large_runs_are_compared_once_and_any_two_can_be_picked_in_either_order(browser, tmp_path):
    new, old, base = (
        replace(make_random_run([1] * 1001, 1, random.Random(0)), id=name, started=f"2025-01-0{day}")
        for name, day in (("new", 3), ("old", 2), ("base", 1))
    )
    data = bytes(render_page(compare_runs(new, base), extras=PageExtras([old])))
    assert {name for name in read_blocks(data) if "pair" in name} == {"pair-0-1", "pair-0-2", "pair-2-1"}
    (path := tmp_path / "page.html").write_bytes(data)
    page = browser.new_page()
    page.goto(path.as_uri())
    expect(page.get_by_label("Swap the two runs")).to_be_disabled()
    for menu, choice, shown in [
        ("run", "2", "21"),
        ("base", "0", "02"),
        ("run", "1", "01"),
        ("run", "1", "01"),
    ]:
        page.locator(f"#{menu}").select_option(choice)
        expect(page.locator("#run")).to_have_value(shown[0])
        expect(page.locator("#base")).to_have_value(shown[1])
    page.close()


def test_an_object_differs_from_its_text_and_arabic_runs_from_the_right(browser, project):
    project.agent("return 'a: 1' if os.environ.get('BUG') else {'a': 1}")
    project.config([{"id": "c", "input": "مرحبا!", "checks": [{"equals": 1, "field": "output.a"}]}])
    project.baseline()
    project.run(BUG="1")
    project.cli("report", "--html", "page.html")
    page = browser.new_page()
    page.goto((project / "page.html").as_uri() + "#case=c")
    expect(page.locator(".first + .steps header > :first-child")).to_have_text(["Output, as JSON", "Output"])
    left_of = """(pre, at) => {
        const range = new Range();
        range.setStart(pre.firstChild, at), range.setEnd(pre.firstChild, at + 1);
        return range.getBoundingClientRect().left;
    }"""
    said = page.locator(".said").first
    assert said.evaluate(left_of, 5) < said.evaluate(left_of, 0)
    page.close()
