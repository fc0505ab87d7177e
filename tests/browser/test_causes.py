"""The Causes page, and causes on the other pages."""

import json
import os
import re
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from attribution.workspace import RunQuery, Workspace
from tests.browser.driver import choose, expect_step, settle
from tests.browser.test_team_pages import MARKUP, download, go_to
from tests.support import SAMPLES, write_json
from tests.workspace.builders import add, add_loop, correct


@pytest.fixture(scope="module")
def samples(shared_dashboard):
    """No test edits them."""
    return shared_dashboard()


def cause(page, text):
    return page.locator(".ms-causes .row[data-cause]").filter(has_text=text)


def opened(page):
    return page.locator(".ms-causes .details")


def press(page, target):
    settle(page)
    target.click()


def open_cause(page, text):
    press(page, cause(page, text).locator(".title"))
    expect(opened(page).locator("h2")).to_contain_text(text)


def runs_behind(page, count):
    """The keys on all pages of the dialog that a count opens."""
    press(page, count)
    dialog, keys = page.get_by_role("dialog"), []
    links, onward = dialog.locator("tbody a"), dialog.get_by_label("Next page")
    while True:
        expect(links.first).to_be_visible()
        settle(page)
        addresses = links.evaluate_all("links => links.map((link) => link.getAttribute('href'))")
        keys += [parse_qs(urlsplit(address).query)["run"][0] for address in addresses]
        if not onward.count() or onward.is_disabled():
            break
        onward.click()
        expect(links.first).not_to_have_attribute("href", addresses[0])
    dialog.get_by_label("Close").click()
    expect(dialog).to_be_hidden()
    return sorted(keys)


def test_many_runs_open_on_causes_one_click_from_a_blamed_step(samples, page):
    page.goto(samples.url)
    expect(page.locator(".ms-causes h1")).to_have_text("28 of 60 runs failed")
    expect(page.locator(".ms-causes .row[data-cause] .runs")).to_have_text(["9", "9", "6", "3", "1"])
    expect(opened(page).locator(".examples li")).to_have_count(3)
    title, link = opened(page).locator("h2").inner_text(), opened(page).locator(".examples a").first
    step = int(re.search(r"\d+", link.inner_text())[0])
    press(page, link)
    expect_step(page, step)
    press(page, page.locator(".ms-title").get_by_text("Its cause"))
    expect(opened(page).locator("h2")).to_have_text(title)
    expect(page.locator(".ms-causes h1")).to_contain_text("of 30 runs failed")


def test_every_count_opens_exactly_its_runs(samples, page):
    workspace = Workspace(samples.home)
    page.goto(f"{samples.url}/causes")
    expect(opened(page)).to_be_visible()
    runs = workspace.list_runs(RunQuery(), limit=100)

    def keys(**fields):
        return sorted(run.id for run in runs if all(getattr(run, name) == value for name, value in fields.items()))

    def check(count, expected, number=None):
        assert int(count.get_attribute("aria-label").split()[0]) == (number or len(expected))
        assert runs_behind(page, count) == expected

    for outcome in ("failed", "succeeded", "unknown"):
        check(page.locator(f".ms-causes .outcomes .{outcome}"), keys(outcome=outcome))
    for row in page.locator(".ms-causes .row[data-cause]").all():
        own = {"cause": row.get_attribute("data-cause"), "outcome": "failed"}
        check(row.locator(".runs .count"), keys(**own))
        check(row.locator(".tasks .count"), keys(**own), len({run.task_id for run in runs if run.id in keys(**own)}))
        for side, experiment in (("before", "bike-hire-v1"), ("after", "bike-hire-v2")):
            if expected := keys(**own, experiment=experiment):
                check(row.locator(f".count.{side}"), expected)
            else:
                expect(row.locator(f"span.{side}")).to_have_text("0")
    own = keys(cause=page.locator(".ms-causes [aria-current]").get_attribute("data-cause"), outcome="failed")
    check(opened(page).locator(".count.all"), own)
    traits = opened(page).locator(".traits .count").all()
    assert traits
    for trait in traits:
        found = runs_behind(page, trait)
        assert (len(found), set(found) <= set(own)) == (int(trait.get_attribute("aria-label").split()[0]), True)


def test_the_count_of_passing_runs_opens_those_that_show_the_fault(dashboard, page, tmp_path):
    def log(name, passed, failing_calls):
        steps = [{"role": "user", "content": f"Find the price of {name}."}]
        for number in range(failing_calls):
            call = {"id": f"c{number}", "type": "function", "function": {"name": "search", "arguments": "{}"}}
            steps.append({"role": "assistant", "tool_calls": [call]})
            steps.append({"role": "tool", "tool_call_id": f"c{number}", "content": "Error: the index is offline"})
        write_json(tmp_path / f"{name}.json", {"messages": steps, "success": passed})

    for name, passed, failing_calls in [("a", False, 6), ("b", False, 6), ("c", True, 6), ("d", True, 0)]:
        log(name, passed, failing_calls)
    page.goto(dashboard(*tmp_path.glob("?.json")).url)
    count = opened(page).locator(".count.passing")
    expect(count).to_contain_text("1 of 2 passing runs")
    assert runs_behind(page, count) == Workspace().ids_from(tmp_path / "c.json")


def test_filters_keys_the_fix_prompt_and_the_runs_with_no_outcome(samples, page, context, tmp_path):
    context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"{samples.url}/causes?experiment=bike-hire-v2")
    expect(page.locator(".ms-causes h1")).to_have_text("10 of 30 runs failed")
    choose(page, "Agent", "Billing")
    titles = page.locator(".ms-causes .title")
    expect(titles).to_have_text([re.compile("^Billing ")] * 2)
    titles.first.focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(titles.last).to_have_attribute("aria-expanded", "true")
    expect(titles.last).to_be_focused()
    page.reload()
    expect(titles.last).to_have_attribute("aria-expanded", "true")
    expect(titles).to_have_count(2)
    press(page, page.get_by_role("button", name="Copy fix prompt"))
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert f"Cause: {titles.last.inner_text()}" in page.evaluate("navigator.clipboard.readText()")
    cases = download(page, "Export as cases", "export-cases", tmp_path / "cases.jsonl").read_text("utf-8").splitlines()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert [json.loads(case)["cause"] for case in cases] == [titles.last.inner_text()] * 3

    choose(page, "Agent", "All agents")
    choose(page, "Experiment", "All experiments")
    press(page, page.get_by_role("button", name="See what was found in them"))
    expect(page.locator(".ms-causes h1")).to_have_text("7 runs with no outcome")
    last = page.locator(".ms-causes .row").last
    expect(last).to_contain_text("No fault found")
    unexplained = last.locator(".runs").inner_text()
    press(page, last.get_by_role("button", name="Ask a model"))
    expect(page.get_by_role("dialog").locator(".st-key-launch")).to_contain_text(f"Run on {unexplained} runs")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.locator(".ms-causes").evaluate("root => root.scrollWidth <= root.clientWidth")


def test_runs_with_no_grader_show_their_leads_and_take_outcomes_from_a_table_filled_in(dashboard, page, tmp_path):
    error = {"speaker": "Shell", "kind": "tool", "message": MARKUP, "error": MARKUP}
    for name, middle in {"quiet": [], "erred": [error], "other": []}.items():
        steps = [{"speaker": "Coder", "message": "I will look."}, *middle]
        steps += [{"speaker": "Coder", "message": text} for text in ("I will ask instead.", "Nobody knows.")]
        write_json(tmp_path / "logs" / f"{name}.json", {"task": f"Find the {name} file.", "steps": steps})
    page.goto(dashboard(tmp_path / "logs").url)
    findings, dialog = page.locator(".findings"), page.get_by_role("dialog")
    expect(page.locator(".ms-causes header")).to_contain_text("3 runs with no outcomeA fault was found in 1 of them.")
    expect(findings.locator(".tallies button")).to_have_text(["3 finished", "1 had an error"])
    expect(findings.locator(".leads a").last).to_have_text(f"Error at step 1: “{MARKUP}”")
    erred = Workspace().ids_from(tmp_path / "logs/erred.json")
    assert runs_behind(page, findings.get_by_role("button", name="1 had an error")) == erred
    press(page, findings.locator(".leads a").last)
    expect_step(page, 1)

    go_to(page, "Causes")
    press(page, findings.get_by_role("button", name="Add outcomes"))
    with page.expect_download() as started:
        dialog.get_by_role("button", name="A table of these runs").click()
    table = started.value.path().read_text("utf-8")
    table = table.replace("erred.json,,", "erred.json,false,").replace("quiet.json,,", "quiet.json,true,")
    file = {"name": "outcomes.csv", "mimeType": "text/csv", "buffer": table.encode()}
    dialog.locator("input[type=file]").set_input_files(file)
    expect(page.locator(".ms-causes h1")).to_have_text("1 of 2 runs failed")
    assert Workspace().ids(RunQuery(outcome="failed")) == erred


def test_the_runs_page_filters_by_cause_and_blind_mode_hides_causes(samples, page):
    page.goto(f"{samples.url}/patterns")
    expect(page.locator(".st-key-patterns table").first).to_be_visible()
    title = page.locator(".ms-causes .title").nth(2).inner_text()
    go_to(page, "Runs")
    choose(page, "Any cause", title)
    expect(page.locator(".ms-run-list tbody td.cause")).to_have_text([title] * 6)
    page.get_by_text("Blind", exact=True).click()
    expect(page.locator(".ms-run-list tbody tr")).to_have_count(25)
    expect(page.get_by_text(title)).to_have_count(0)
    page.goto(f"{samples.url}/patterns?blind=1")
    expect(page.get_by_text("which blind mode hides")).to_be_visible()
    expect(page.locator(".ms-causes")).to_have_count(0)


def test_a_cause_is_renamed_merged_split_fixed_and_given_a_models_edit(dashboard, page, model_server):
    model = {"MISSTEP_MODEL": model_server.chat["model"], "MISSTEP_API_BASE": model_server.url}
    server, workspace = dashboard(SAMPLES / "1-trip-budget.json", env=os.environ | model), Workspace()
    runs = [
        add_loop(workspace, f"Task {n}", tool, MARKUP, experiment="v1")
        for n, tool in enumerate(["search"] * 3 + [MARKUP] * 2)
    ]
    add(workspace, "Unexplained", outcome="failed")
    dialog, sizes = page.get_by_role("dialog"), page.locator(".ms-causes .row[data-cause] .runs")
    page.goto(f"{server.url}/causes")
    expect(sizes).to_have_text(["3", "2", "1"])
    expect(cause(page, MARKUP)).to_have_count(1)
    expect(opened(page).locator(".reason").first).to_have_text(MARKUP)

    press(page, page.get_by_role("button", name="Rename…"))
    dialog.get_by_label("Title").fill("Searches for ever")
    page.keyboard.press("Enter")
    expect(opened(page).locator("h2")).to_have_text("Searches for ever")

    open_cause(page, MARKUP)
    press(page, page.get_by_role("button", name="Merge…"))
    choose(page, "Merge it into", "1. Searches for ever")
    dialog.get_by_role("button", name="Merge", exact=True).click()
    expect(sizes).to_have_text(["5", "1"])
    press(page, page.get_by_role("button", name="Split off"))
    expect(sizes).to_have_text(["3", "2", "1"])

    press(page, cause(page, "No cause found").locator(".count"))
    press(page, dialog.get_by_role("button", name="Move…"))
    choose(page, "Move it to", "1. Searches for ever")
    dialog.get_by_role("button", name="Move", exact=True).click()
    expect(sizes).to_have_text(["4", "2"])

    open_cause(page, "Searches for ever")
    press(page, page.get_by_role("button", name="Fixed", exact=True))
    expect(cause(page, "Searches for ever").locator(".status")).to_have_text("fixed")
    add_loop(workspace, "Task 0", "search", experiment="v2", source="v2/0.json")
    page.reload()
    expect(cause(page, "Searches for ever").locator(".status")).to_have_text("fixed, and back")

    press(page, page.get_by_role("button", name="Ask a model for an edit…"))
    expect(dialog).to_contain_text("It takes at most about 2 calls")
    assert not model_server.requests
    press(page, dialog.get_by_role("button", name="Ask the model"))
    expect(opened(page).locator(".fix")).to_contain_text("Written by openai/scripted")

    page.get_by_text("Blame by agent").click()
    press(page, page.get_by_role("button", name="Your failure modes…"))
    dialog.get_by_label("Name").fill("Skips the policy")
    page.keyboard.press("Enter")
    expect(dialog.locator("tbody")).to_contain_text("Skips the policy")
    correct(workspace, runs[3], 1, mode="Skips the policy", modes=workspace.causes.modes())
    dialog.get_by_label("Close").click()
    expect(cause(page, "Skips the policy").locator(".runs")).to_have_text("1")
    counted = page.locator(".st-key-patterns tr").filter(has_text="Skips the policy")
    assert runs_behind(page, counted.get_by_role("button")) == [runs[3].key]
