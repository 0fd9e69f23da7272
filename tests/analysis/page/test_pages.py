"""The pages, in real browsers. `visit` holds every one of them to making no request."""

import base64
import json
import re

import pytest
from playwright.sync_api import expect

from retape.analysis.diff import diff_stories
from retape.analysis.page import pages
from retape.matching.report import ABSENT, Difference, Divergence, Reason, Report, Tolerated
from retape.store.body import Body
from retape.store.events import Kind, Origin, Request, Response, Role, Source
from retape.store.inbound import SERVER
from retape.store.metadata import Seal
from retape.store.snapshot import Area, FileChange, FileState, FileType, pack_changes
from support import corpus
from support.command import wait_for
from support.steps import JSON, agent_run, assistant, chat, http, socket_run, step, user

pytestmark = pytest.mark.slow

ORDER = ("get_order", {"order": "A-1001"}, {"item": "teapot"})
REFUND = ("refund", {"amount": 40}, {"ok": True})
MARKUP = '</script><img src="http://127.0.0.1:9/x" onerror="alert(1)"><!--<script>{{script}}&amp;'
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
CHOSEN = '.row[aria-selected="true"] .seq'
PHONE = {"width": 390, "height": 800}


def divergence(*differences, seq=4, reason=Reason.CHANGED, operation="POST shop.test/refund"):
    return Divergence(seq, Kind.TOOL, operation, Source.CASSETTE, reason, list(differences))


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def system(text):
    return {"role": "system", "content": text}


def command(scheme, method, asked, answer):
    request = Request(method, Origin(scheme, "db", 1), "/", JSON, Body.of(json.dumps(asked).encode()))
    return step(request, Response(200, JSON, Body.of(json.dumps(answer).encode())))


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
    assert page.locator(".detail").bounding_box()["width"] > 2 * page.locator(".waterfall").bounding_box()["width"] - 50


def test_everything_is_within_reach_of_the_keyboard(visit, story):
    steps = [*agent_run(ORDER, REFUND), http("GET", "https://shop.test/gone", status=503), chat([user("Bye")], "Bye")]
    page = visit(pages.run_page(story(steps)))
    for keys, chosen in [
        ("Home j ArrowDown", "3"),
        ("k", "2"),
        ("n", "6"),
        ("n End", "7"),
        ("p", "6"),
        ("Home k", "1"),
    ]:
        press(page, *keys.split())
        expect(page.locator(CHOSEN)).to_have_text(chosen)

    press(page, "/", *"TEAPOT")
    expect(page.get_by_role("status")).to_have_text("2 of 7 steps")
    press(page, "Enter", "Enter")
    expect(page.locator(CHOSEN)).to_have_text("3")
    expect(page.locator("mark.current")).to_have_text("teapot")

    press(page, "Escape", "l")
    assert page.evaluate("location.hash") == "#timeline/3/context"
    page.locator(".detail summary").first.press("Enter")
    expect(page.locator(".detail details[open]")).to_contain_text("You handle refunds.")

    press(page, "2", "n")
    expect(page.locator(".turn[aria-current] .flag")).to_have_text("failed: 503")
    press(page, "o")
    expect(page.locator(CHOSEN)).to_have_text("6")
    page.get_by_role("tab", selected=True).press("ArrowRight")
    expect(page.get_by_role("tab", selected=True)).to_have_text("Conversation")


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


def test_a_failed_replay_opens_on_its_first_divergence_and_fits_a_phone(visit, story):
    changed = divergence(
        Difference(("body", "amount"), 40, "40"),
        Difference(("body", "note"), ABSENT, None),
        Difference(("body", "text"), "🙂 a b", "🙂 a\xa0b\n"),
        Difference(("body", "key" * 40), "x" * 300, "y" * 300),
    )
    report = Report("r", 5, 3, 1, divergences=[changed, divergence(seq=5, reason=Reason.UNCONSUMED)])
    report.tolerated.append(Tolerated(2, Difference(("body", "id"), "a1", "b2"), "an id"))
    page = visit(pages.replay_page(story(agent_run(ORDER, REFUND)), report.to_json()), viewport=PHONE)
    expect(page.locator("#verdict")).to_have_text("Replay diverged")
    expect(page.locator(".detail td")).to_have_text(
        ["40", '"40"', "nothing", "null", "🙂 a·b", r"🙂 a\xa0b↵", "x" * 300, "y" * 300]
    )
    expect(page.locator(".row .flag")).to_have_text(["changed", "never asked"])
    press(page, "Home")
    page.locator(".lead a").click()
    expect(page.locator(CHOSEN)).to_have_text("4")
    for tab in page.get_by_role("tab").all():
        tab.click()
        outside = "[...document.querySelectorAll('body *')].filter(e => e.getBoundingClientRect().right > 390).length"
        assert page.evaluate(outside) == 0
    page.get_by_role("tab", name="Tolerated").click()
    expect(page.locator("main .card")).to_contain_text("an id")


def test_a_crash_after_the_last_call_is_not_green(visit, story):
    report = Report("r", 3, 3, exit_code=1).to_json() | {"details": {"stderr": "Traceback\nKeyError: 'total'\n"}}
    page = visit(pages.replay_page(story(agent_run(REFUND)), report))
    expect(page.locator("#verdict.bad")).to_have_text("Requests matched, but the command exited 1")
    expect(page.locator(".lead")).to_contain_text("KeyError: 'total'")
    expect(page.locator(CHOSEN)).to_have_text("3")
    expect(page.locator("#facts")).to_contain_text("recorded commandpython agent.py (exit 0)")


def test_a_request_that_was_never_recorded_is_a_row_with_its_body(visit, story):
    found = divergence(seq=2, reason=Reason.UNEXPECTED, operation="POST shop.test/cancel")
    request = {
        "method": "POST",
        "url": "https://shop.test/cancel",
        "headers": [["x-a", "1"]],
        "body": '{"why": "late"}',
    }
    report = Report("r", divergences=[found]).to_json() | {"details": {"divergences": [{"request": request}]}}
    page = visit(pages.replay_page(story(agent_run(REFUND)), report))
    expect(page.locator(".row .seq")).to_have_text(["1", "+", "2", "3"])
    expect(page.locator('.row[aria-selected="true"] .flag')).to_have_text("never recorded")
    expect(page.locator('.detail [data-label="request"]')).to_contain_text('{"why": "late"}')
    press(page, "l")
    expect(page.locator(".detail")).to_contain_text("x-a: 1")
    press(page, "2")
    expect(page.locator(".turn.flagged .flag")).to_have_text("never recorded")


def test_a_diff_shows_every_change_and_leads_to_its_step(visit, story):
    middle = "\nThe order was checked with care." * 400
    ours = story(agent_run(ORDER, answer=f"We will refund it.{middle} Today"), "a")
    theirs = story(agent_run(ORDER, answer=f"We will replace it.{middle} Never", temperature=1), "b")
    page = visit(pages.diff_page(diff_stories(ours, theirs)))
    expect(page.locator("main :is(del, ins)")).to_have_text(["refund", "Today", "replace", "Never"])
    expect(page.locator("#warnings")).to_contain_text("temperature")
    page.get_by_role("button", name="unchanged characters").first.click()
    assert page.locator("td").first.text_content() == f"We will refund it.{middle} Today"
    page.get_by_role("link", name="Open step 3 of B").click()
    expect(page.locator('.detail [data-label="assistant"]')).to_contain_text("We will replace")
    page.get_by_role("tab", name="Decisions").click()
    expect(page.locator("main .pill")).to_have_text(["same", "same", "changed"])


def test_a_step_shows_what_the_model_saw(visit, story):
    rules = "You handle refunds.\n" + "Be fair to everyone. " * 200
    picture = "data:image/png;base64," + base64.b64encode(base64.b64decode(PNG) + bytes(600)).decode()
    asked = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": picture}}]}
    tools = [{"type": "function", "function": {"name": "look", "description": "Finds an order."}}]
    call = assistant(calls=[("look", {})], turn=3)
    result = {"role": "tool", "tool_call_id": "call_3_0", "content": "row " * 20_000 + "the last row"}
    answer = (
        "# Done\n\n**Paid**, [see](http://127.0.0.1:9/) ![x](http://127.0.0.1:9/x.png)\n\n```python\nimport os\n```"
    )
    steps = [
        chat([system(f"{rules}Day 1"), user("Old words"), asked], calls=[("look", {})], tools=tools),
        chat([system("You check facts."), user("True?")], "Yes"),
        chat([system(f"{rules}Day 2"), user("In short: a teapot"), call, result], answer, tools=tools),
    ]
    page = visit(pages.run_page(story(steps)))
    page.wait_for_function("() => document.querySelector('.detail img').naturalWidth === 1")
    expect(page.locator(".row .agent")).to_have_text(["agent 1", "agent 2", "agent 1"])

    press(page, "End")
    expect(page.locator(".detail :is(del, ins)")).to_have_text(["1", "2"])
    expect(page.locator(".gone summary")).to_contain_text("2 items no longer in the context")
    expect(page.locator('[data-label="user"] .text')).to_have_text("In short: a teapot")
    expect(page.locator('[data-label="result"]')).to_contain_text("the last row")
    expect(page.locator(".markdown :is(h4, strong, .keyword)")).to_have_text(["Done", "Paid", "import"])
    expect(page.locator(".markdown :is(a, img)")).to_have_count(0)
    page.get_by_role("button", name="Source").click()
    assert page.locator('[data-label="assistant"] .text').text_content() == answer

    press(page, "l")
    expect(page.locator(".detail [data-label] .label")).to_have_text(["system", "user", "call", "result"])
    press(page, "l")
    expect(page.locator(".detail")).to_contain_text("Finds an order.")
    press(page, "l")
    assert page.locator(".detail .passage pre").nth(1).text_content() == steps[2]["request"].body.read().decode()


def test_a_link_opens_a_step_s_pane_whose_bodies_and_commands_can_be_copied(visit, story):
    run = story(agent_run(ORDER, REFUND), "my run")
    page = visit(pages.run_page(run), "#timeline/4/raw", permissions=["clipboard-read", "clipboard-write"])

    def copied(what):
        page.get_by_label(f"Copy the {what}").click()
        expect(page.get_by_label(f"Copy the {what}")).to_have_text("Copied")
        return page.evaluate("navigator.clipboard.readText()")

    assert (copied("request body"), copied("response body")) == ('{"amount": 40}', '{"ok": true}')
    assert copied("command: Change").startswith(f"retape fork '{run.cassette.name}' fork.tape --at 4 ")
    assert re.fullmatch(r"retape update '.*' --from 4 .* -- python agent.py", copied("command: Ask"))
    page.get_by_role("tab", name="Conversation").click()
    page.go_back()
    expect(page.locator('.panes [aria-current="true"]')).to_have_text("Raw")


def test_queries_mails_and_files_have_views_of_their_own(visit, story):
    mail = {"from": "a@shop.test", "to": ["b@shop.test"], "headers": {"subject": "Paid"}, "text": "Dear <b>B</b>"}
    steps = [
        command(
            "postgres", "SELECT", {"sql": "SELECT id FROM t WHERE a = $1", "parameters": ["x"]}, {"rows": [{"id": 7}]}
        ),
        command("redis", "SET", {"arguments": ["k", "a b"]}, {"reply": {"status": "OK"}}),
        command("smtp", "SEND", mail, {"reply": "250 Queued"}),
    ]
    before, after = (FileState(FileType.FILE, 0o644, 0, 4, text) for text in (b"one\n", b"two\n"))
    seal = Seal(["agent"], 0, files=pack_changes([FileChange(Area.WORK, "notes.txt", before, after)]), snapshot=True)
    page = visit(pages.run_page(story(steps, seal=seal)), "#conversation")
    expect(page.locator('[data-label="query"] .keyword')).to_have_text(["SELECT", "FROM", "WHERE"])
    expect(page.locator("main :is(th, td)")).to_have_text(["$1", "x", "id", "7"])
    expect(page.locator('[data-label="arguments"] pre')).to_have_text("k 'a b'")
    expect(page.locator(".mail :is(dd, p)")).to_have_text(["a@shop.test", "b@shop.test", "Paid", "Dear <b>B</b>"])
    press(page, "3")
    expect(page.locator(".deleted, .inserted")).to_have_text(["-one", "+two"])


def test_a_suite_names_its_causes_and_opens_its_cases(visit, story):
    run, first = story(agent_run(ORDER, REFUND)), divergence(reason=Reason.UNCONSUMED).to_json()
    failed = {"passed": False, "exitCode": 1, "firstDivergence": first, "stderr": "ModuleNotFoundError: yaml"}
    cases = [{"name": "fine", "passed": True}, {"name": "a/x y", **failed}, {"name": "z", **failed}]
    group = {"summary": "the command exited 1", "firstDivergence": first, "cases": ["a/x y", "z"]}
    html = pages.suite_page({"cases": cases, "groups": [group]}, lambda case: "it moved" if case["passed"] else run)
    page = visit(html)
    expect(page.locator("#verdict")).to_have_text("2 cases failed")
    expect(page.locator("main")).to_contain_text("ModuleNotFoundError: yaml")
    press(page, "2", "Enter")
    expect(page.locator("h1")).to_have_text("a/x y")
    expect(page.locator(CHOSEN)).to_have_text("4")
    page.reload()
    page.get_by_role("link", name="See its output").click()
    expect(page.locator('[data-label="stderr"]')).to_contain_text("ModuleNotFoundError")
    press(page, "u", "End", "Enter")
    expect(page.locator("#warnings")).to_contain_text("no timeline: it moved")


def test_recorded_markup_and_escape_codes_stay_text_in_every_view(visit, story):
    text = f"{MARKUP}\x1b[31m\u202e\ud800"
    shown = rf"{MARKUP}\x1b[31m\u202e\ud800"
    steps = [
        chat([user(f"**a** {text}")], text, [(text, {text: text})], model=text),
        http("POST", "https://a.test/", [text], [text]),
    ]
    marked = story(steps, "a", seal=Seal([text], 0), labels={text: text}, commit=text)
    found = divergence(Difference((text,), text, [text]), seq=1, operation=text)
    report = Report(text, divergences=[found, found], warnings=[text]).to_json() | {"details": {"stderr": text}}
    suite = {"cases": [{"name": text}], "groups": [{"firstDivergence": found.to_json(), "cases": [text]}]}
    for html in (
        pages.replay_page(marked, report),
        pages.diff_page(diff_stories(marked, story(agent_run(answer=text), "b"))),
        pages.suite_page(suite, lambda case: marked),
    ):
        page = visit(html)
        page.get_by_label("Search").fill("<img (")
        page.get_by_label("Search").fill("<img")
        for number in range(page.get_by_role("tab").count()):
            page.get_by_role("tab").nth(number).press("Enter")
            assert shown in page.locator("main").text_content().replace("·", " ")
            assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_a_long_run_draws_only_what_is_in_sight_and_scrolls_to_a_hit(visit, story):
    steps = [http("GET", f"https://a.test/{at}/", answer=f"line {at}\n" * 60) for at in range(1200)]
    steps[700] = http("GET", "https://a.test/", answer="hay\n" * 900 + "needle", status=503)
    page = visit(pages.run_page(story(steps)))
    press(page, "End")
    expect(page.locator(CHOSEN)).to_have_text("1200")
    expect(page.locator(CHOSEN)).to_be_in_viewport()
    assert page.locator("*").count() < 1500
    press(page, "l")
    expect(page.locator(".detail")).to_contain_text("GET https://a.test/1199/")
    press(page, "2", "End")
    expect(page.get_by_role("link", name="Step 1200")).to_be_in_viewport()
    press(page, "p")
    expect(page.get_by_role("link", name="Step 701")).to_be_in_viewport()
    press(page, "/", *"needle", "Enter")
    expect(page.locator("mark.current")).to_be_in_viewport()


def test_print_has_every_step_with_nothing_folded(visit, story):
    steps = [*agent_run(REFUND, answer="line\n" * 80 + "The end"), *[http("GET", "https://a.test/")] * 70]
    page = visit(pages.run_page(story(steps)), "#conversation")
    page.pdf()
    page.emulate_media(media="print")
    expect(page.locator(".turn")).to_have_count(73)
    expect(page.locator("details:not([open]), .clamped, .more")).to_have_count(0)
    press(page, "1")
    page.pdf()
    expect(page.locator(".row")).to_have_count(73)


@pytest.mark.parametrize("name", ["chromium", "firefox"])
def test_a_diverged_run_can_be_worked_in_on_a_phone_in_each_browser(request, name, story, tmp_path):
    picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
    steps = [
        chat([{"role": "user", "content": [picture]}], f"**Seen** {MARKUP}"),
        *(http("GET", f"https://a.test/{at}/", answer=f"line {at}\n" * 900) for at in range(80)),
        http("GET", "https://a.test/", answer="hay\n" * 900 + "needle", status=503),
    ]
    found = divergence(Difference(("body",), "a" * 200, "a" * 200 + "\n"), seq=40)
    html = pages.replay_page(story(steps), Report("r", divergences=[found]).to_json())
    if name == "firefox":
        (path := tmp_path / "page.html").write_bytes(html)
        tab = request.getfixturevalue("firefox")
        tab.open(path.as_uri(), PHONE)
        evaluate, type_ = tab.evaluate, tab.press
    else:
        page = request.getfixturevalue("visit")(html, viewport=PHONE)
        evaluate, type_ = page.evaluate, lambda *keys: press(page, *keys)

    def sees(selector, test):
        wait_for(lambda: evaluate(f"(e => Boolean(e && {test}))(document.querySelector({selector!r}))"))
        assert evaluate("document.documentElement.scrollWidth") <= 390

    in_sight = "e.getBoundingClientRect().top >= 0 && e.getBoundingClientRect().bottom <= innerHeight"
    sees(".detail ins", "e.textContent.startsWith('↵')")
    type_("Home")
    sees(".detail img", "e.naturalWidth === 1 && document.images.length === 1")
    sees(".markdown", f"e.textContent === 'Seen ' + {MARKUP!r}")
    type_("h")
    sees(".detail", "e.textContent.includes('image_url') && location.hash === '#timeline/1/raw'")
    type_("2", "n", "n")
    sees(".turn[aria-current] .flag", f"e.textContent === 'failed: 503' && {in_sight}")
    type_("Home", "/", *"needle")
    # Firefox scrolls to the caret in the frame after a key, which would undo the scroll of an Enter in that frame.
    evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => done(1))))")
    type_("Enter")
    sees("mark.current", in_sight)


def test_an_empty_run_says_so(visit, story):
    page = visit(pages.run_page(story([])))
    press(page, "j", "n", "p", "l", "o", "End", "/", "Enter")
    expect(page.locator("main")).to_contain_text("No steps to show.")


def test_real_traffic_fits_a_phone_in_every_pane(visit, story):
    steps = [step(each.request(), each.response()) for _, each in corpus.http_exchanges()][::8]
    page = visit(pages.run_page(story(steps)), viewport=PHONE)
    too_wide = """count => Array.from({length: count}, (_, at) => ["step", "context", "tools"].map(pane => {
        openAddress(`#timeline/${at + 1}/${pane}`);
        document.querySelectorAll('details').forEach(e => e.unfold());
        return document.documentElement.scrollWidth > 390 && `${at + 1}/${pane}`;
    })).flat().filter(Boolean)"""
    assert page.evaluate(too_wide, len(steps)) == []


def test_each_turn_on_a_socket_is_a_row_with_its_own_context_and_the_raw_messages(visit, story):
    page = visit(pages.run_page(story(socket_run())), "#timeline/1.2/context")
    expect(page.locator(".row .seq")).to_have_text(["1", "1.2"])
    expect(page.locator(".row .decision")).to_have_text(["calls shell", "answers"])
    expect(page.locator(".detail .label")).to_have_text(["system", "user", "call", "result"])
    press(page, "l", "l")
    messages = page.locator(".passage", has_text="messages body").locator("pre")
    expect(messages).to_contain_text('client: {"type": "response.create", "model": "gpt-5"')
    assert len(messages.text_content().splitlines()) == 6


def test_raw_requests_of_a_long_chat_come_back_byte_for_byte(visit, story):
    said, steps = [], []
    for turn in range(5):
        said.append(user(f"🙂 {turn} " + "é so? " * 200))
        sent = [system("🙂 Be kind. " * 400 + f"Minute {turn} 🙂"), *said[:-1], said[-1] | {"cache_control": {}}]
        body = json.dumps({"model": "m", "messages": sent}, ensure_ascii=False, indent=turn // 4 or None)
        steps.append(http("POST", "https://api.openai.com/v1/chat/completions", body, "x" * 150_000))
        said.append(assistant("Yes"))
    page = visit(pages.run_page(story(steps)))
    for at in (3, 0, 4):
        body = page.evaluate(f"rawMessage(sheet.runs[0].steps[{at}].raw.request).then(message => message.body)")
        assert body.encode() == steps[at]["request"].body.read()


def test_file_cards_say_what_the_recording_and_the_replay_did_to_each_file(visit, story):
    def state(data):
        return FileState(FileType.FILE, 0o644, 0, len(data), data)

    changes = [
        FileChange(Area.WORK, "a.bin", None, state(b"\0\1")),
        FileChange(Area.WORK, "old.txt", state(b"old\n"), None),
    ]
    run = story(agent_run(REFUND), seal=Seal(["agent"], 0, files=pack_changes(changes), snapshot=True))
    files = {"changes": [{"path": "a.bin", "change": "created", "asRecorded": False}], "notRepeated": ["old.txt"]}
    page = visit(pages.replay_page(run, Report("r", 3, 3, exit_code=0).to_json() | {"files": files}), "#files")
    expect(page.locator("#warnings")).to_contain_text("2 files did not end as recorded")
    notes = [
        "created by the replay",
        "left alone by the replay",
        "created by the recording",
        "deleted by the recording",
    ]
    expect(page.locator(".card .note")).to_have_text(notes)
    expect(page.locator(".card").nth(2)).to_contain_text("No patch: it is binary")
    expect(page.locator(".deleted")).to_have_text("-old")


def test_a_file_in_a_tool_s_arguments_is_shown_as_code(visit, story):
    call = ("write", {"path": "calc.py", "content": "def add(a, b):\n    return a + b\n"})
    page = visit(pages.run_page(story([chat([user("Fix it")], calls=[call])])))
    assert page.locator(".fields .long pre").text_content() == call[1]["content"]
    expect(page.locator(".fields .keyword")).to_have_text(["def", "return"])


def test_a_server_s_cassette_shows_its_request_and_the_status_that_it_answered(visit, story):
    def call(path, kind, arguments):
        return Request("CALL", SERVER, path, JSON, Body.of(json.dumps({"kind": kind, "arguments": arguments}).encode()))

    headers = [*JSON, ("retape-url", "http://app.test/chat?v=2")]
    asked = Response(200, headers, Body.of(b'{"q": "Where?"}'))
    inbound = step(call("/request", "input", {"method": "POST"}), asked, operation="POST /chat", role=Role.KEPT)
    page = visit(pages.run_page(story([inbound, step(call("/response", "output", {"status": 503}), Response(503))])))
    expect(page.locator(".detail .flag")).to_have_text("failed: 503")
    expect(page.locator(".detail .label")).to_have_text(["the server's response"])
    press(page, "k")
    expect(page.locator('[data-label="inbound"] .name')).to_have_text("POST /chat?v=2")
    expect(page.locator('[data-label="inbound"] pre')).to_have_text('{"q": "Where?"}')
