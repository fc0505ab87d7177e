"""Logs that are huge, bare, broken or full of markup, on the Inspect and Runs pages."""

import pytest
from playwright.sync_api import expect

from attribution import load_agent_log
from tests.browser.driver import click_timeline, expect_step, save_button, selected_row, show_picture, visit
from tests.browser.logs import MARKUP, MARKUP_SHOWN, long_run, unusual_runs
from tests.support import write_json


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    for name, run in unusual_runs().items():
        write_json(folder / f"{name}.json", run)
    for steps in range(2, 23):
        write_json(folder / f"short-{steps:02}.json", long_run(steps))
    (folder / "cut-off __x__.json").write_text('{"steps": [{"speaker": "A", "mess')
    return folder


@pytest.fixture(scope="module")
def server(shared_dashboard, logs):
    return shared_dashboard(logs)


@pytest.fixture
def show(server, logs, page):
    return lambda name: visit(page, f"{server.url}/?run={load_agent_log(logs / f'{name}.json').id}")


def open_view(page, name):
    tab = page.locator(".ms-step").get_by_role("button", name=name, exact=True)
    tab.click()
    expect(tab).to_have_attribute("aria-pressed", "true")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("one-step", "Goodbye."),
        ("no-task", "The log gives no task."),
        ("many-agents", "others"),
        ("long-names", "WordWord"),
        ("image", "[image/png, 2,250 kB]"),
        ("surrogate", "Half \ufffd a face"),
    ],
)
def test_an_unusual_run_fits_the_page_in_text_and_graph(show, page, name, text):
    show(name)
    if name == "many-agents":
        show_picture(page, "All steps")
    expect(page.locator("[data-testid=stMain]")).to_contain_text(text)
    show_picture(page, "Graph")
    for scope in ("Whole run", "Agents"):
        page.get_by_role("button", name=scope, exact=True).click()
        expect(page.get_by_role("img", name=f"Dependency graph: {scope}")).to_be_visible()
    expect(page.locator("[data-testid=stException]")).to_have_count(0)
    expect(page.get_by_role("button", name="Next step (j)")).to_be_in_viewport(ratio=1)
    assert page.locator("[data-testid=stMain]").evaluate("main => main.scrollWidth <= main.clientWidth")


def test_noise_is_folded_until_a_search_finds_something_in_it_and_a_repeat_shows_what_changed(show, page):
    show("retry")
    page.locator("[data-step='1']").click()
    expect(page.locator("[data-step='1'] .ms-who")).to_have_css("padding-left", "12px")  # it has a parent
    expect(page.locator(".ms-d-fold summary")).to_contain_text("traceback")
    expect(page.locator(".ms-d-fold .ms-d-text")).to_be_hidden()
    page.get_by_role("searchbox").fill("timetable.py")
    expect(page.locator(".ms-d-fold mark.hit")).to_be_visible()
    page.locator("[data-step='2']").click()
    open_view(page, "Diff")
    expect(page.locator(".ms-d-text mark")).to_have_text(["today.", "again."])


def test_the_timeline_of_a_long_run_follows_the_selection_and_reaches_its_end(show, page):
    show("long")
    show_picture(page, "All steps")
    expect(page.locator(".ms-timeline")).to_contain_text("all 600 steps")
    click_timeline(page, 450, row=-1)
    expect(page.locator(".xtick", has_text="450")).to_be_visible()
    assert abs(int(selected_row(page).get_attribute("data-step")) - 450) <= 6
    click_timeline(page, 441)
    expect_step(page, 441)
    expect(page.locator(".ms-band")).to_be_visible()
    expect(selected_row(page)).to_be_in_viewport()
    page.get_by_role("searchbox").fill("Turn 599:")
    page.keyboard.press("Enter")
    expect_step(page, 599)


def test_a_long_transcript_arrives_as_it_is_scrolled_to_and_keeps_its_height(show, page):
    show("long")
    rows = page.locator(".ms-rows")
    height = rows.evaluate("list => list.scrollHeight")
    assert page.locator("[data-step]").count() <= 150
    rows.evaluate("list => { list.scrollTop = list.scrollHeight; }")
    expect(page.locator("[data-step='599']")).to_be_in_viewport()
    assert rows.evaluate("list => list.scrollHeight") == height
    page.get_by_role("button", name="Fold rounds").click()
    assert rows.evaluate("list => list.scrollHeight") < height
    page.get_by_role("button", name="Unfold rounds").click()
    rows.press("Home")
    expect_step(page, 0)
    page.get_by_text("Replay to here").click()
    expect(page.locator("[data-step]:visible")).to_have_count(1)


def test_a_fold_of_the_story_lists_steps_that_the_transcript_has_not_sent_yet(show, page):
    show("long")
    page.locator(".ms-story-fold").last.click()
    expect(page.locator(".ms-story-steps [data-story-step]").last).to_contain_text("Turn")


def test_markup_in_any_field_shows_as_typed_and_fetches_nothing(server, show, page):
    show("markup")
    page.get_by_placeholder("What went wrong").fill(MARKUP)
    page.get_by_placeholder("Reason").fill(MARKUP)
    save_button(page).click()
    for part in (
        ".ms-task",
        ".gave",
        ".expected",
        ".ms-step-title",
        ".ms-step-body",
        ".ms-card.label",
        ".ms-card.correction",
    ):
        expect(page.locator(part)).to_contain_text(MARKUP_SHOWN)
    show_picture(page, "All steps")
    expect(page.locator(".ytick").nth(1)).to_have_text("$x$ <a href='/trap'>a</a>")
    click_timeline(page, 2)
    expect_step(page, 2)
    expect(page.locator(".hovertext")).to_contain_text('<img src="/trap.png"><b>bold</b>')
    for view in ("Raw", "Diff", "Given"):
        open_view(page, view)
        expect(page.locator(".ms-step-body")).to_contain_text(MARKUP_SHOWN)
    show_picture(page, "Graph")
    expect(page.locator(".ms-canvas canvas")).to_be_visible()
    page.get_by_role("button", name="More", exact=True).click()
    expect(page.get_by_role("combobox", name="Agent")).to_contain_text("$x$ <a href='/trap'>a</a>")
    expect(page.locator("a[href*='/trap'], img[src*='/trap'], .katex")).to_have_count(0)

    page.goto(f"{server.url}/runs")
    page.get_by_placeholder("Search tasks").fill("markup")
    page.keyboard.press("Enter")
    expect(page.locator(".ms-run-list tbody tr")).to_have_count(1)
    expect(page.locator(".ms-run-list")).to_contain_text(MARKUP_SHOWN)


def test_an_unreadable_file_is_named_with_its_cause_on_each_page_that_can_come_first(server, page):
    for path in ("", "/?run=", "/runs"):
        page.goto(server.url + path)
        expect(page.locator(".ms-notice", has_text="cut-off __x__.json")).to_contain_text("is cut off")


def test_the_runs_table_pages_sorts_filters_and_opens_a_run(server, page):
    page.goto(f"{server.url}/runs")
    rows = page.locator(".ms-run-list tbody tr")
    expect(rows).to_have_count(25)
    page.get_by_role("button", name="Next page").click()
    expect(rows).to_have_count(5)
    page.locator(".ms-run-list").get_by_role("button", name="Steps").click()
    expect(rows).to_have_count(25)
    expect(page.locator(".ms-run-list th[aria-sort=ascending]")).to_contain_text("Steps")
    page.locator(".ms-run-list").get_by_role("button", name="Steps").click()
    expect(rows.first).to_contain_text("long.json")
    page.get_by_placeholder("Search tasks").fill("many-agents")
    page.keyboard.press("Enter")
    expect(rows).to_have_count(1)
    rows.click()
    expect(page.locator(".ms-title")).to_contain_text("many-agents.json")
