"""The pages, in a real browser. `visit` holds every one of them to making no request."""

import re

import pytest
from playwright.sync_api import expect

from retape.analysis.diff import diff_stories
from retape.analysis.page import pages
from retape.analysis.story import read_story
from retape.matching.report import ABSENT, Difference, Divergence, Reason, Report, Tolerated
from retape.store.cassette import Seal
from retape.store.events import Kind, Source
from support import corpus
from support.steps import agent_run, chat, http, step, user, write_tape

pytestmark = pytest.mark.slow

ORDER = ("get_order", {"order": "A-1001"}, {"item": "teapot"})
REFUND = ("refund", {"amount": 40}, {"ok": True})
MARKUP = '</script><img src="http://127.0.0.1:9/x" onerror="alert(1)"><!--<script>{{script}}&amp;'
CHOSEN = '.row[aria-selected="true"] .seq'


@pytest.fixture
def story(tmp_path):
    return lambda steps, name="run", **more: read_story(write_tape(tmp_path / f"{name}.tape", steps, **more))


def divergence(*differences, seq=4, reason=Reason.CHANGED, operation="POST shop.test/refund"):
    return Divergence(seq, Kind.TOOL, operation, Source.CASSETTE, reason, list(differences))


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def test_a_run_is_a_waterfall_whose_bars_lie_where_the_calls_did(visit, story):
    spans = [(0, 4), (1, 2), (4, 8)]
    page = visit(pages.run_page(story([http("GET", "https://shop.test/", start=30 + a, end=30 + b) for a, b in spans])))
    expect(page.locator(".bar")).to_have_count(3)
    track, *bars = page.evaluate(
        "[document.querySelector('.track'), ...document.querySelectorAll('.bar')].map(e => e.getBoundingClientRect())"
    )
    drawn = [
        tuple(round(8 * (bar[side] - track["left"]) / track["width"]) for side in ("left", "right")) for bar in bars
    ]
    assert drawn == spans


def test_everything_is_within_reach_of_the_keyboard(visit, story):
    steps = [*agent_run(ORDER, REFUND), http("GET", "https://shop.test/gone", status=404), chat([user("Bye")], "Bye")]
    page = visit(pages.run_page(story(steps)))
    for keys, chosen in [("j ArrowDown", "3"), ("k", "2"), ("n", "6"), ("n End", "7"), ("p", "6"), ("Home k", "1")]:
        press(page, *keys.split())
        expect(page.locator(CHOSEN)).to_have_text(chosen)

    press(page, "/", *"TEAPOT")
    expect(page.get_by_role("status")).to_have_text("2 of 7 steps")
    press(page, "Enter", "j")
    expect(page.locator(CHOSEN)).to_have_text("3")
    expect(page.locator(".detail mark")).to_have_text("teapot")

    press(page, "Escape", "Home", "Tab", "Tab", "Enter")
    expect(page.locator(".detail details[open]")).to_contain_text("You handle refunds.")

    press(page, "2")
    expect(page.get_by_role("tab", selected=True)).to_have_text("Conversation")
    expect(page.locator('[data-label="user"] .text')).to_have_text(["Please refund order A-1001.", "Bye"])
    press(page, "Shift+Tab", "Shift+Tab", "Shift+Tab", "ArrowLeft")
    expect(page.get_by_role("tab", selected=True)).to_have_text("Timeline")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_follows_the_system_s_theme_and_a_button_switches_it(visit, story, scheme):
    page = visit(pages.run_page(story(agent_run(REFUND))), color_scheme=scheme)

    def theme():
        colours = page.evaluate("(s => [s.backgroundColor, s.color])(getComputedStyle(document.body))")
        ground, ink = (sum(map(int, re.findall(r"\d+", colour))) / 3 for colour in colours)
        assert abs(ground - ink) > 180
        return "light" if ground > ink else "dark"

    assert theme() == scheme
    page.get_by_label("Switch between light and dark").click()
    assert theme() != scheme


def test_a_failed_replay_opens_on_its_first_divergence_side_by_side(visit, story):
    changed = divergence(Difference(("body", "amount"), 40, "40"), Difference(("body", "note"), ABSENT, None))
    tolerated = Tolerated(2, Difference(("body", "id"), "a1", "b2"), "an id")
    report = Report("r", 5, 3, 1, divergences=[changed, divergence(seq=5, reason=Reason.UNCONSUMED)])
    report.tolerated.append(tolerated)
    page = visit(pages.replay_page(story(agent_run(ORDER, REFUND)), report.to_json()))
    expect(page.locator("#verdict")).to_have_text("Replay diverged")
    expect(page.locator("#lead h2")).to_have_text("step 4: tool POST shop.test/refund")
    expect(page.locator("#lead tbody tr > *")).to_have_text(
        ["body.amount", "40", '"40"', "body.note", "nothing", "null"]
    )
    expect(page.locator(CHOSEN)).to_have_text("4")
    expect(page.locator(".row .flag")).to_have_text(["changed", "never asked"])
    page.get_by_role("tab", name="Tolerated").click()
    expect(page.locator("main .finding")).to_contain_text("an id")


def test_a_diff_leads_with_the_words_that_differ(visit, story):
    ours = story(agent_run(ORDER, answer="We will refund the teapot today."), "a")
    theirs = story(agent_run(ORDER, answer="We will replace the teapot today.", temperature=1), "b")
    page = visit(pages.diff_page(diff_stories(ours, theirs)))
    expect(page.locator("#lead :is(del, ins)")).to_have_text(["refund", "replace"])
    expect(page.locator("#warnings")).to_contain_text("temperature")
    expect(page.locator("main .pill")).to_have_text(["same", "same", "changed"])
    page.get_by_role("tab", name="Timeline B").click()
    expect(page.locator(".detail")).to_contain_text("We will replace")


def test_a_suite_groups_its_failures_by_cause(visit):
    first = divergence(Difference(("body", "amount"), 40, 4000)).to_json()
    cases = [{"name": "fine", "passed": True, "notes": ["another prompt"]}]
    cases += [{"name": name, "passed": False, "failures": ["diverged"], "firstDivergence": first} for name in "xy"]
    page = visit(pages.suite_page({"cases": cases, "groups": [{"firstDivergence": first, "cases": ["x", "y"]}]}))
    expect(page.locator("#verdict")).to_have_text("2 cases failed")
    expect(page.locator(".names li")).to_have_text(["x", "y"])
    press(page, "2")
    expect(page.locator("main td")).to_have_text(
        ["failed", "x", "diverged", "failed", "y", "diverged", "passed", "fine", "another prompt"]
    )


def test_recorded_markup_and_escape_codes_stay_text_in_every_view(visit, story):
    text = f"{MARKUP}\x1b[31m\u202e\ud800"
    shown = rf"{MARKUP}\x1b[31m\u202e\ud800"
    steps = [
        chat([user(text)], text, [(text, {text: text})], model=text),
        http("POST", "https://a.test/", [text], [text]),
    ]
    marked = story(steps, "a", seal=Seal([text], 0), labels={text: text}, commit=text)
    found = divergence(Difference((text,), text, [text]), seq=1, operation=text)
    report = Report(text, divergences=[found, found], warnings=[text]).to_json()
    case = {"name": text, "failures": [text]}
    for html in (
        pages.replay_page(marked, report),
        pages.diff_page(diff_stories(marked, story(agent_run(answer=text), "b"))),
        pages.suite_page({"cases": [case], "groups": [{"firstDivergence": found.to_json(), "cases": [text]}]}),
    ):
        page = visit(html)
        page.get_by_label("Search").fill("<img (")
        page.get_by_label("Search").fill("<img")
        for tab in page.get_by_role("tab").all():
            tab.click()
            assert shown in page.locator("main").text_content()
            assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_five_thousand_events_draw_only_what_is_in_sight(visit, story):
    def pair(at):
        return [
            chat([user(f"Question {at}. " * 40)], calls=[("look", {"at": at})]),
            http("GET", f"https://a.test/{at}/"),
        ]

    page = visit(pages.run_page(story([each for at in range(2500) for each in pair(at)])))
    press(page, "End")
    expect(page.locator(CHOSEN)).to_have_text("5000")
    expect(page.locator(CHOSEN)).to_be_in_viewport()
    assert page.locator("*").count() < 1500
    page.get_by_label("Search").fill("a.test/1234/")
    expect(page.locator(CHOSEN)).to_have_text("2470")
    press(page, "Escape", "2")
    expect(page.locator(".turn")).to_have_count(60)
    page.locator(".scroller .end").evaluate("end => end.scrollIntoView()")
    expect(page.locator(".turn")).to_have_count(120)


def test_an_empty_run_says_so(visit, story):
    page = visit(pages.run_page(story([])))
    press(page, "j", "n", "p", "End")
    expect(page.locator("main")).to_contain_text("No steps to show.")


def test_all_the_real_traffic_fits_a_narrow_window(visit, story):
    steps = [step(each.request(), each.response()) for _, each in corpus.http_exchanges()]
    page = visit(pages.run_page(story(steps)), viewport={"width": 420, "height": 800})
    page.get_by_label("Search").fill("get_weather")
    expect(page.get_by_role("status")).to_have_text(re.compile(r"^[1-9]\d+ of 1057 steps$"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 420
