"""The Inspect page on the samples. The tests share a server, so each that saves something has a run of its own."""

import re
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from attribution.core import Check, Ranked, Verdict
from attribution.workspace import RunLocation, RunToSave, Workspace
from tests.browser.driver import (
    click_node,
    click_timeline,
    expect_step,
    save_button,
    selected_row,
    settle,
    show_picture,
    visit,
)
from tests.figures.test_step_details import PATCH, expecting, run_with
from tests.support import labelled_samples
from tests.workspace.builders import TEAM, add, judge

TRIP, REFUND, _, ROOM, LAPTOP, _, DEBATE = (run.id for run in labelled_samples())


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


def store(server, run):
    return Workspace(server.home).add_runs([RunToSave(run, RunLocation("logs", 0, 0, f"/logs/{run.id}"))])[0].key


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


def expect_no_overflow(page):
    """Neither the page nor a toolbar can be scrolled sideways."""
    parts = page.locator("[data-testid=stMain], [data-testid=stMain] [data-testid=stHorizontalBlock]")
    assert parts.evaluate_all("parts => parts.filter((part) => part.scrollWidth > part.clientWidth + 1).length") == 0


def test_it_opens_on_the_blamed_step_of_a_sample_with_the_reason_beside_it(server, page):
    visit(page, server.url)
    expect_step(page, 10)
    expect(page.locator(".ms-story-head")).to_contain_text(re.compile("Suspect.*HotelAgent, step 10"))
    expect(page.locator(".ms-story-node[aria-current]")).to_contain_text("step 10")
    expect(page.locator(".ms-header")).to_contain_text("$510")
    expect(page.locator(".ms-verdicts")).to_contain_text("HotelAgent writes $168 where step 9 has $186")
    expect(page.locator(".ms-step mark.quote")).to_contain_text("$168 per night")
    page.locator(".ms-quote", has_text="$186").click()
    expect_step(page, 9)
    expect(page.locator(".ms-step mark.quote")).to_contain_text("$186 per night")


def test_a_click_on_the_story_the_timeline_the_transcript_or_the_graph_moves_the_others(show, page):
    show(TRIP)
    page.locator("[data-story-step='15']").click()
    expect_step(page, 15)
    show_picture(page, "Graph")
    expect_node_selected(page, 15)
    click_node(page, 9)
    expect_step(page, 9)
    row(page, 12).click()
    expect_node_selected(page, 12)

    show_picture(page, "All steps")
    expect_band_over(page, 12)
    click_timeline(page, 15, row=1)
    expect_step(page, 15)
    click_timeline(page, 13, row=0)  # beside the points
    expect_step(page, 13)
    expect_band_over(page, 13)

    page.get_by_role("button", name="By time").click()
    expect(page.locator(".ms-timeline .xtick").first).to_have_text("0 s")
    page.locator(".ms-timeline .scatterlayer .point").first.click(force=True)
    expect_step(page, 0)


def test_the_whole_run_and_the_agents_can_be_clicked_in_the_graph(show, page):
    show(TRIP)
    show_picture(page, "Graph")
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
    page.keyboard.press("Escape")
    show_picture(page, "All steps")
    expect(page.locator(".ms-ticks .hit")).to_have_count(2)
    expect(page.locator(".ms-timeline .legend")).to_contain_text("search match")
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
    expect(page.locator(".ms-d-text.output")).to_be_visible()
    tab(page, "Raw").click()
    expect(page.locator(".ms-d-text.raw")).to_contain_text("Automatic OCR")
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


def test_in_a_replay_no_verdict_tells_of_a_later_step(server, show, page):
    workspace = Workspace(server.home)
    run = add(workspace, "Replayed")
    quotes = [{"step": 1, "text": "The sum is ready."}, {"step": 2, "text": "It looks right."}]
    ranking = [Ranked(step=1, probability=0.6), Ranked(step=3, probability=0.4)]
    judge(workspace, run, "early", 1, basis="model", reason="It looks right to Tester.", quotes=quotes, ranking=ranking)
    judge(workspace, run, "late", 2, basis="rule", quotes=quotes)
    show(run.key)
    page.get_by_text("Replay to here").click()
    expect(page.locator(".ms-card[aria-label=late]")).to_contain_text("A later step")
    expect(page.locator(".ms-card[aria-label=early]")).to_contain_text("The sum is ready.")
    expect(page.locator(".ms-verdicts")).not_to_contain_text(re.compile("looks right|Tester|Runners-up"))
    expect(page.locator(".ms-story")).to_have_count(0)


def test_the_story_follows_the_chosen_verdict_and_no_runner_up_outranks_it(server, show, page):
    workspace = Workspace(server.home)
    run = add(workspace, "Chosen")
    ranking = [Ranked(step=3, probability=0.7), Ranked(step=1, probability=0.3)]
    judge(workspace, run, "first", 1, basis="replay", confidence=0.3, ranking=ranking)
    judge(workspace, run, "second", 2, basis="model")
    show(run.key)
    expect(page.locator(".ms-story-head")).to_contain_text(re.compile("Confirmed.*Coder, step 1"))
    [runner_up] = page.locator(".ms-others .ms-chip").all_text_contents()
    assert int(re.fullmatch(r"3 · (\d+)%", runner_up)[1]) <= 30
    page.get_by_role("button", name="Tester, step 2").click()
    expect(page.locator(".ms-story-head")).to_contain_text(re.compile("Blamed.*Tester, step 2"))
    expect_step(page, 2)
    page.get_by_label("Whose story").select_option("first")
    expect_step(page, 1)


def test_with_no_cause_found_the_page_gives_leads_and_the_next_action(server, show, page):
    workspace = Workspace(server.home)
    asked = ("Planner", "Please add up the bills of the harbour office for May, and tell me the total.")
    checks = [Check(name="total", passed=False, message="It should be nine.")]
    failed = add(workspace, "Failed", [asked, TEAM[1], asked, TEAM[3]], outcome="failed", checks=checks)
    ungraded = add(workspace, "Ungraded")
    for run in (failed, ungraded):
        judge(workspace, run, "heuristic", 1, basis="guess", confidence=0.2)
    show(failed.key)
    expect(page.locator(".ms-header")).to_contain_text(re.compile("failed.*4 steps.*It should be nine"))
    expect(page.locator(".ms-card")).to_contain_text(
        re.compile("No cause found.*Start at Coder, step 1.*Leads.*repeat")
    )
    expect(row(page, 1)).to_contain_text("start here")
    expect(page.locator(".ms-card.verdict, .ms-tag.verdict, .blamed, [data-call=agree]")).to_have_count(0)
    page.get_by_role("button", name="Copy prompt").click()
    expect(page.get_by_role("dialog").locator("pre")).to_contain_text("harbour office")
    show(ungraded.key)
    page.get_by_role("button", name="Add outcomes").click()
    expect(page.locator(".ms-run-list")).to_be_visible()


def test_a_passed_run_is_not_painted_as_a_failure_and_a_failed_trial_offers_it(server, show, page):
    workspace = Workspace(server.home)
    passed = add(workspace, "Trials", outcome="succeeded", source="logs/passed.json")
    failed = add(workspace, "Trials", TEAM[:3], outcome="failed", source="logs/failed.json")
    judge(workspace, passed, "heuristic", 1, basis="rule")
    show(passed.key)
    expect(page.locator(".ms-outcome")).to_have_text("passed")
    expect(page.locator(".ms-verdicts")).to_contain_text("This run passed")
    expect(page.locator(".ms-card.verdict, .ms-tag.verdict, .blamed, .ms-next-action button")).to_have_count(0)
    expect(page.locator(".ms-inspect")).not_to_contain_text(re.compile("Suspect|Blamed"))
    show(failed.key)
    page.get_by_role("link", name="Beside a passing trial").click()
    expect(page.locator(".ms-pair")).to_contain_text("passed.json")


def test_a_date_is_marked_in_each_of_its_spellings(server, show, page):
    days = [("Clerk", f"We sail on {day}.") for day in ("2024-05-20", "May 20th", "20 May 2024")]
    show(add(Workspace(server.home), "Dates", days).key, "&step=2&find=May 20")
    expect(page.locator(".ms-found")).to_have_text("In 3 steps, first at 0")
    expect(page.locator(".ms-step mark.hit")).to_contain_text("20 May")
    for step, spelling in [(0, "05-20"), (1, "May 20")]:
        row(page, step).click()
        expect(page.locator(".ms-step mark.hit")).to_contain_text(spelling)
    show_picture(page, "All steps")
    expect(page.get_by_role("button", name="By time")).to_be_hidden()  # the log gives no times


def test_an_edit_is_a_diff_and_a_patch_opens_from_the_header(server, show, page):
    edit = run_with({"path": "a.py", "old_str": "x = 1", "new_str": "x = 2"}, "Done.")
    patched = edit.trajectory.model_copy(update={"final_answer": PATCH})
    show(store(server, edit.model_copy(update={"trajectory": patched})), "&step=0")
    expect(page.locator(".ms-step").locator("del, ins")).to_have_text(["x = 1", "x = 2"])
    page.get_by_role("button", name="Result in step 1").click()
    expect_step(page, 1)
    expect(page.locator(".ms-story")).to_contain_text("Patch: 1 file, +1 −1")
    expect(page.get_by_role("searchbox")).to_have_value("")
    page.locator(".ms-header").get_by_role("button", name="Patch: 1 file, +1 −1").click()
    expect(page.get_by_role("dialog").locator("ins")).to_have_text("+-- remark")


def test_the_expected_call_stands_beside_the_actual_one_except_in_blind_mode(server, show, page):
    key = store(server, run_with({"berth": "north"}, checks=expecting({"berth": "south"})))
    show(key, "&step=0")
    expect(page.locator(".ms-step tr.differs td")).to_have_text(["north", "south"])
    show(key, "&step=0&blind=1")
    expect(page.locator(".ms-step td")).to_have_text(["north"])


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_low_window_shows_story_reason_and_save_and_a_phone_does_not_overflow(server, show, page, scheme):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": 1280, "height": 640})
    show(LAPTOP)
    for part in (".ms-story", ".ms-card.verdict .ms-reason", ".ms-form .save"):
        expect(page.locator(part).first).to_be_in_viewport(ratio=1)
    text = page.locator(".ms-step-body")
    assert text.bounding_box()["height"] > 150
    page.get_by_role("group", name="Picture").get_by_role("button", name="Hide").click()
    expect(page.locator(".ms-story")).to_have_count(0)
    assert text.bounding_box()["height"] > 350
    page.set_viewport_size({"width": 360, "height": 700})
    for picture in ("Story", "All steps", "Graph"):
        show_picture(page, picture)
        expect_no_overflow(page)


def test_the_ticks_of_the_timeline_keep_apart_on_a_phone(show, page):
    page.set_viewport_size({"width": 360, "height": 700})
    show(TRIP)
    show_picture(page, "All steps")
    ticks = page.locator(".ms-timeline .xtick text")
    for axis, first in (("By step", "0"), ("By time", "0 s")):
        page.get_by_role("button", name=axis).click()
        expect(ticks.first).to_have_text(first)
        boxes = ticks.evaluate_all("ticks => ticks.map((tick) => tick.getBoundingClientRect().toJSON())")
        assert min(right["left"] - left["right"] for left, right in pairwise(boxes)) > 5


@pytest.mark.parametrize("path", ["review", "runs", "compare"])
def test_no_other_page_overflows_a_phone(server, page, path):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{server.url}/{path}")
    page.wait_for_selector("[data-testid=stMain] .ms table")
    settle(page)
    expect_no_overflow(page)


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
    show_picture(page, "All steps")
    expect(page.locator(".ytick", has_text="with reference")).to_have_count(7)
    expect(page.locator(".ms-timeline .barlayer .trace")).to_have_count(8)
    expect(page.locator(".ms-timeline")).not_to_contain_text("pending")
    expect(page.locator(".ms-verdicts")).to_contain_text("It is pending.")
    expect(page.locator(".ms-verdicts")).not_to_contain_text("None")
    expect(save_button(page)).to_be_in_viewport(ratio=1)


def test_the_top_bar_follows_the_theme(show, page):
    show(TRIP)
    for scheme, colour in (("dark", "rgb(20, 22, 29)"), ("light", "rgb(253, 253, 252)")):
        page.emulate_media(color_scheme=scheme)
        for part in ("[data-testid=stApp]", "[data-testid=stHeader]"):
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
