"""The Inspect page on the samples. The tests share a server, so each that saves something has a run of its own."""

import re

import pytest
from playwright.sync_api import expect

from attribution import load_runs
from attribution.core import Ranked, Verdict
from attribution.workspace import Workspace
from tests.browser.driver import click_node, click_timeline, expect_step, selected_row, visit
from tests.support import SAMPLES

TRIP, REFUND, _, ROOM, LAPTOP, _, DEBATE = (run.id for run in load_runs(SAMPLES))


@pytest.fixture(scope="module")
def server(shared_dashboard):
    return shared_dashboard()


@pytest.fixture
def show(server, page):
    return lambda run, more="": visit(page, f"{server.url}/?run={run}{more}")


def row(page, step):
    return page.locator(f"[data-step='{step}']")


def tab(page, name):
    return page.locator(".ms-step").get_by_role("button", name=name, exact=True)


def expect_band_over(page, step):
    page.wait_for_function(
        """(step) => {
            const middle = (box) => box.left + box.width / 2;
            const tick = [...document.querySelectorAll(".xtick text")].find((tick) => tick.textContent == step);
            const band = document.querySelector(".ms-band");
            return Math.abs(middle(tick.getBoundingClientRect()) - middle(band.getBoundingClientRect())) < 3;
        }""",
        arg=step,
    )


def expect_node_selected(page, node):
    page.wait_for_function(
        "(id) => document.querySelector('.ms-graph')?.network?.body?.nodes[id]?.isSelected()", arg=node
    )


def test_it_opens_on_the_blamed_step_of_a_sample_with_the_reason_beside_it(server, page):
    visit(page, server.url)
    expect_step(page, 10)
    expect_band_over(page, 10)
    expect(page.locator(".ms-header")).to_contain_text("$510")
    expect(page.locator(".ms-verdicts")).to_contain_text("HotelAgent writes $168 where step 9 has $186")
    expect(page.locator(".ms-step mark.quote")).to_contain_text("$168 per night")
    page.locator(".ms-quote", has_text="$186").click()
    expect_step(page, 9)
    expect(page.locator(".ms-step mark.quote")).to_contain_text("$186 per night")


def test_a_click_on_the_timeline_the_transcript_or_the_graph_moves_the_others(show, page):
    show(TRIP)
    tab(page, "Graph").click()
    click_node(page, 9)
    expect_step(page, 9)
    expect_band_over(page, 9)

    click_timeline(page, 15, row=1)
    expect_step(page, 15)
    expect_node_selected(page, 15)
    click_timeline(page, 13, row=0)  # beside the points
    expect_step(page, 13)

    row(page, 12).click()
    expect_step(page, 12)
    expect_band_over(page, 12)
    expect_node_selected(page, 12)


def test_the_whole_run_and_the_agents_can_be_clicked_in_the_graph(show, page):
    show(TRIP)
    tab(page, "Graph").click()
    page.get_by_role("button", name="Whole run").click()
    expect(page.get_by_role("img", name="Dependency graph: Whole run")).to_be_visible()
    click_node(page, 11)
    expect_step(page, 11)
    page.get_by_role("button", name="Agents", exact=True).click()
    expect(page.get_by_role("img", name="Dependency graph: Agents")).to_be_visible()
    click_node(page, 2)
    expect_step(page, 2)
    expect(page.locator(".ms-step-title")).to_contain_text("TrainAgent")


def test_keys_move_the_selection_and_no_quick_press_is_lost(show, page):
    show(LAPTOP, "&step=30")
    for key, step in [("j", 31), ("ArrowRight", 32), ("k", 31), ("ArrowLeft", 30), ("b", 23)]:
        page.keyboard.press(key)
        expect_step(page, step)
    page.keyboard.type("j" * 10, delay=20)
    expect_step(page, 33)
    page.keyboard.type("j" * 10, delay=200)  # slow enough for the server to answer in between
    expect_step(page, 43)
    expect(selected_row(page)).to_be_in_viewport()
    selected_row(page).click()
    for key, step in [("ArrowDown", 44), ("End", 66), ("j", 66), ("Home", 0), ("k", 0)]:
        page.keyboard.press(key)
        expect_step(page, step)


def test_keys_are_only_text_while_typing(show, page):
    show(TRIP)
    page.get_by_placeholder("Reason").press_sequentially("jk/nbj")
    expect(page.get_by_placeholder("Reason")).to_have_value("jk/nbj")
    expect_step(page, 10)


def test_a_link_opens_its_step_and_back_returns_to_earlier_steps(show, page):
    show(LAPTOP, "&step=57")
    expect_step(page, 57)
    expect(selected_row(page)).to_be_in_viewport()
    row(page, 59).click()
    expect_step(page, 59)
    page.get_by_role("button", name="Previous run").click()
    expect(page.locator(".ms-title")).to_contain_text("4-meeting-room")
    expect_step(page, 6)
    page.go_back()
    expect(page.locator(".ms-title")).to_contain_text("5-laptop-search")
    expect_step(page, 59)
    page.go_back()
    expect_step(page, 57)
    page.go_forward()
    expect_step(page, 59)


def test_back_leaves_a_link_that_named_no_step(server, show, page):
    page.goto(f"{server.url}/runs")
    page.locator(".ms-run-list tr", has_text="2-refund-request").click()
    expect_step(page, 10)
    page.go_back()
    expect(page.locator(".ms-run-list")).to_be_visible()


def test_a_bad_link_says_what_is_wrong(server, show, page):
    show(TRIP, "&step=99")
    expect(page.get_by_role("alert")).to_contain_text("step 99, but this run's steps are 0 to 17")
    page.goto(f"{server.url}/?run=nonsense")
    expect(page.get_by_role("alert")).to_contain_text("no run with the id nonsense")


def test_a_value_is_traced_from_the_answer_or_the_search_box(show, page):
    show(TRIP)
    page.locator(".ms-term", has_text="$510").click()
    expect_step(page, 15)
    expect(page.locator(".ms-step mark.hit").first).to_contain_text("510")
    page.keyboard.press("/")
    page.keyboard.type("168\n")
    expect_step(page, 10)
    expect(page.locator(".ms-found")).to_have_text("In 2 steps, first at 10")
    expect(page.locator(".ms-ticks .hit")).to_have_count(2)
    page.keyboard.press("Escape")
    for key, step in [("n", 15), ("n", 10), ("N", 15)]:
        page.keyboard.press(key)
        expect_step(page, step)
    page.reload()
    expect(page.get_by_role("searchbox")).to_have_value("168")
    page.get_by_role("searchbox").fill("zeppelin")
    expect(page.locator(".ms-found")).to_have_text("In no step")


def test_a_condition_shows_where_it_is_dropped(show, page):
    show(LAPTOP, "&step=1")
    page.get_by_role("button", name="under 1.4 kg", exact=True).click()
    expect_step(page, 23)
    expect(page.locator(".ms-tracked")).to_contain_text("From step 23 on, no agent mentions it.")
    expect(row(page, 19)).to_contain_text("mentions it")
    page.get_by_role("button", name="under 1.4 kg", exact=True).click()
    expect(page.locator(".ms-tracked")).to_have_count(0)


def test_a_step_can_be_seen_as_a_diff_raw_and_with_what_it_was_given(show, page):
    show(LAPTOP, "&step=15")
    page.get_by_role("button", name="Compare the two").click()
    expect(page.locator(".ms-step-body")).to_contain_text("Against step 11: word for word the same")
    row(page, 5).click()
    expect_step(page, 5)
    expect(page.locator(".ms-text.output")).to_be_visible()
    tab(page, "Raw").click()
    expect(page.locator(".ms-text.raw")).to_contain_text("Automatic OCR")
    show(TRIP)
    tab(page, "Given").click()
    expect(page.locator(".ms-step-body")).to_contain_text("Finds hotel rooms and rates.")


def test_rounds_fold_except_the_selected_one(show, page):
    show(TRIP)
    page.get_by_role("button", name="Fold rounds").click()
    expect(page.locator("[data-step]:visible")).to_have_count(4)
    page.keyboard.press("j")
    expect(row(page, 11)).to_be_visible()
    expect(row(page, 10)).to_be_hidden()
    page.locator(".ms-round-head", has_text="Steps 7–10").click()
    expect(row(page, 10)).to_be_visible()


def test_a_replay_hides_what_comes_later_until_it_is_stepped_into(show, page):
    show(TRIP, "&step=5")
    page.get_by_text("Replay to here").click()
    expect(row(page, 6)).to_be_hidden()
    expect(page.locator(".ms-header")).not_to_contain_text("$510")
    page.keyboard.press("j")
    expect_step(page, 6)
    expect(row(page, 6)).to_be_visible()
    expect(row(page, 7)).to_be_hidden()
    page.get_by_text("Replay to here").click()
    expect(row(page, 7)).to_be_visible()


def test_blind_mode_hides_verdicts_and_labels_until_a_correction_is_saved(server, show, page):
    def expect_blind():
        expect_step(page, 0)
        expect(page.locator(".ms-verdicts")).to_contain_text("Blind")
        expect(page.locator(".ms-card, .ms-tag.verdict, .ms-tag.label, .blamed, mark.quote")).to_have_count(0)
        expect(page.locator(".st-key-timeline")).not_to_contain_text(re.compile("heuristic|label|blamed"))
        expect(page.get_by_role("radio", name="Agree")).to_have_count(0)

    show(ROOM)
    page.get_by_text("Blind", exact=True).click()
    expect_blind()
    expect(page).to_have_url(re.compile("blind=1"))
    page.reload()
    expect_blind()
    page.keyboard.type("bj")
    expect_step(page, 1)
    page.get_by_role("button", name="Save: blame step 1").click()
    expect(page.locator(".ms-card.label")).to_contain_text("Selector, step 6")
    assert Workspace(server.home).correction(ROOM).blind
    page.get_by_role("button", name="Next run").click()
    expect(page.locator(".ms-title")).to_contain_text("5-laptop-search")
    expect_blind()


def test_save_and_next_keeps_a_reason_still_being_typed_and_opens_an_unreviewed_run(server, show, page):
    show(REFUND, "&step=8")
    page.get_by_placeholder("Reason").press_sequentially("It used the old card.")
    page.get_by_role("button", name="Save, next").click()
    expect(page.locator(".ms-title")).to_contain_text("3-sales-report")
    expect(page.get_by_placeholder("Reason")).to_have_value("")
    saved = Workspace(server.home).correction(REFUND)
    assert (saved.step, saved.reason) == (8, "It used the old card.")


def test_many_verdicts_share_the_timeline_and_those_without_a_step_stay_off_it(server, show, page):
    workspace = Workspace(server.home)
    for step in range(7):
        name = f"all-at-once · model-{step} · with reference"
        ranking = [Ranked(step=step, probability=0.6), Ranked(step=7, probability=0.4)]
        workspace.add_verdict(DEBATE, Verdict(agent="A", step=step, reason="So.", ranking=ranking, variant=name), name)
    for status in ("abstained", "pending", "error"):
        workspace.add_verdict(DEBATE, Verdict(status=status, reason=f"It is {status}.", variant=status), status)
    show(DEBATE)
    expect(page.locator(".ytick", has_text="with reference")).to_have_count(7)
    expect(page.locator(".st-key-timeline .barlayer .trace")).to_have_count(8)
    expect(page.locator(".st-key-timeline")).not_to_contain_text("pending")
    expect(page.locator(".ms-verdicts")).to_contain_text("It is pending.")
    expect(page.locator(".ms-verdicts")).not_to_contain_text("None")
    expect(page.locator(".st-key-save button:visible")).to_be_in_viewport(ratio=1)


def test_the_sticky_bars_follow_the_theme(show, page):
    show(TRIP)
    for scheme, colour in (("dark", "rgb(20, 22, 29)"), ("light", "rgb(253, 253, 252)")):
        page.emulate_media(color_scheme=scheme)
        for part in ("[data-testid=stApp]", "[data-testid=stHeader]", ":has(> .st-key-case)"):
            expect(page.locator(part)).to_have_css("background-color", colour)


def test_a_correction_and_a_symptom_are_still_there_after_a_restart(dashboard, page):
    first = dashboard()
    visit(page, f"{first.url}/?run={TRIP}")
    page.get_by_placeholder("What went wrong").fill("We were over budget.")
    row(page, 11).click()
    expect_step(page, 11)
    page.get_by_placeholder("Reason").fill("It should have asked for the receipt.")
    page.get_by_role("button", name="Save: blame step 11").click()
    expect(page.locator(".ms-card.correction")).to_contain_text("Planner, step 11")
    page.goto("about:blank")
    first.stop()

    visit(page, f"{dashboard().url}/?run={TRIP}")
    expect(page.locator(".ms-card.correction")).to_contain_text("It should have asked for the receipt.")
    expect(page.get_by_placeholder("What went wrong")).to_have_value("We were over budget.")
