"""The Runs page as files come and go, and as several people write at once."""

import json
import re
import subprocess

import pytest
from playwright.sync_api import expect

from attribution.workspace import RunQuery, Workspace
from tests.browser.driver import choose, expect_step, settle, visit
from tests.support import COMMAND, SAMPLES, write_json
from tests.workspace.builders import correct


def log(path, task, said, **more):
    steps = [{"speaker": "Planner", "message": "Begin."}, {"speaker": "Coder", "message": said}]
    write_json(path, {"task": task, "steps": steps} | more)


def test_a_new_file_appears_by_itself_is_found_by_its_text_and_can_be_removed(dashboard, page, tmp_path):
    log(tmp_path / "logs/herons.json", "Count the herons", "Seven.")
    page.goto(dashboard(tmp_path / "logs").url + "/runs")
    rows = page.locator(".ms-run-list tbody tr")
    expect(rows).to_have_count(1)
    log(tmp_path / "logs/otters.json", "Weigh the otters", "The scales raised OverloadError.")
    expect(rows).to_have_text([re.compile("otters"), re.compile("herons")])

    page.get_by_label("Search", exact=True).fill("overload")
    page.keyboard.press("Enter")
    expect(rows).to_have_text([re.compile("otters")])
    rows.first.get_by_role("link").click()
    expect(page).to_have_url(re.compile("find=overload"))

    workspace = Workspace()
    [(otters, _)] = workspace.runs(RunQuery(words="otters"))
    correct(workspace, otters, 1)
    page.get_by_role("link", name="Runs").click()
    page.get_by_role("button", name="Remove otters.json").click()
    expect(page.get_by_text("Also delete the corrections of 1 run")).to_be_visible()
    page.get_by_role("button", name="Remove 1 run").click()
    expect(page.get_by_text("Removed 1 run, and kept the corrections of 1.")).to_be_visible()
    assert ([run.task for run in workspace.list_runs(RunQuery())], workspace.correction(otters.id).step) == (
        ["Count the herons"],
        1,
    )


def test_a_warning_on_inspect_names_the_control_and_not_the_flag(dashboard, page, tmp_path):
    messages = [{"role": "user", "content": "Count the herons."}, {"role": "assistant", "content": "Seven."}]
    sample = {"id": 1, "epoch": 1, "input": "Count the herons.", "messages": messages, "scores": {"f1": {"value": 7}}}
    write_json(tmp_path / "eval.json", {"version": 2, "eval": {"task": "herons"}, "samples": [sample]})
    page.goto(dashboard(tmp_path / "eval.json").url)
    expect(page.locator(".ms-header")).to_contain_text("Give outcomes with “Outcomes and experiment” on the Runs page.")


def test_two_dashboards_and_a_command_write_at_once(dashboard, page, tmp_path):
    for number in range(600):
        log(tmp_path / f"logs/{number}.json", f"Task {number}", "Done.")
    tabs = [page, page.context.new_page()]
    for tab in tabs:
        visit(tab, dashboard(SAMPLES / "1-trip-budget.json").url)
    with subprocess.Popen([*COMMAND, "attribute", tmp_path / "logs", "--json"], stdout=subprocess.PIPE) as command:
        command.stdout.readline()  # its pipe fills up, so it cannot end before the rest is read
        for tab in tabs:
            tab.locator(".ms-form .save").click()
        printed = 1 + len(command.stdout.readlines())
    workspace = Workspace()
    for _ in range(300):
        if workspace.count_history(RunQuery()) == 2:
            break
        settle(page)
    tabs[1].close()
    assert (command.returncode, printed) == (0, 600)
    assert (workspace.count_runs(RunQuery()), workspace.count_history(RunQuery())) == (601, 2)


def test_the_pass_rate_counts_each_occurrence_and_a_row_opens_its_own(dashboard, page, tmp_path):
    failed = {"passed": False, "checks": [{"name": "total", "passed": False, "message": "It should be eight."}]}
    for name, trial, result in [("v1", 0, failed), ("v1", 1, {"passed": True}), ("v2", 0, {"passed": True})]:
        more = {"task_id": "herons", "trial": trial, "experiment": name, "usage": {"input_tokens": 100 - 10 * trial}}
        log(tmp_path / f"logs/{name}-{trial}.json", "Count the herons", "Seven.", **more, **result)
    page.goto(dashboard(tmp_path / "logs").url + "/runs")
    rate, rows = page.locator(".ms-pass-rate"), page.locator(".ms-run-list tbody tr")
    expect(rate).to_contain_text(re.compile("67% passed.*2 passed.*1 failed.*290 tokens"))
    headings = page.locator(".ms-run-list th").all_text_contents()
    assert {"Outcome", "Task id", "Trial", "Failed checks", "Tokens"} <= set(headings)
    assert not {"Cost", "Time", "Label"} & set(headings)
    page.get_by_role("button", name="Tokens").click()
    expect(rows.first).to_contain_text("v1-1.json")

    choose(page, "Any experiment", "v1")
    expect(rate).to_contain_text("50% passed")
    rows.first.get_by_role("link").click()
    expect(page.locator(".ms-header")).to_contain_text(re.compile("passed.*90 tokens"))
    page.get_by_role("link", name="Runs").click()
    choose(page, "Any outcome", "Failed")
    expect(rows).to_have_text([re.compile("v1-0.json.*total")])
    rows.first.get_by_role("link").click()
    expect(page.locator(".ms-header")).to_contain_text(re.compile("failed.*100 tokens.*total: It should be eight"))


def test_inspect_follows_a_growing_log_and_saves_a_correction_that_was_begun_before(dashboard, page, tmp_path):
    path, workspace = tmp_path / "logs/live.jsonl", Workspace()
    path.parent.mkdir()

    def grow(*words):
        with path.open("a") as file:
            file.writelines(json.dumps({"speaker": f"{word}r", "message": f"I {word}."}) + "\n" for word in words)

    def wait_for(condition):
        for _ in range(300):
            if condition():
                return
            settle(page)
        pytest.fail("The workspace did not change.")

    def grow_and_wait(word, steps):
        grow(word)
        wait_for(lambda: [run.steps for run in workspace.list_runs(RunQuery())] == [steps])

    grow("code", "trace", "write")
    visit(page, dashboard(path.parent).url + "/?step=0")
    grow_and_wait("revise", 4)
    expect(page.locator("[data-step='3']")).to_be_visible()
    page.locator("[data-step='1']").click()
    expect_step(page, 1)
    page.get_by_label("Reason", exact=True).fill("It traced the wrong call.")
    grow_and_wait("close", 5)
    expect(page.locator("[data-step='4']")).to_be_visible()
    expect_step(page, 1)
    page.locator(".ms-form .save").click()
    wait_for(lambda: workspace.count_history(RunQuery()))
    [(run, correction)] = workspace.runs(RunQuery())
    assert (len(run.steps), correction.step, correction.reason) == (5, 1, "It traced the wrong call.")


def test_the_transcript_stays_where_it_was_scrolled_when_the_log_grows(dashboard, page, tmp_path):
    path = tmp_path / "live.jsonl"
    lines = [json.dumps({"speaker": f"Agent{step % 2}", "message": f"Part {step}."}) + "\n" for step in range(301)]
    path.write_text("".join(lines[:300]))
    visit(page, dashboard(path).url + "/?step=0")
    page.locator(".ms-rows").evaluate("list => list.scrollTop = list.scrollHeight")
    expect(page.locator("[data-step='299']")).to_be_in_viewport()
    with path.open("a") as file:
        file.write(lines[300])
    expect(page.locator(".ms-header")).to_contain_text("301 steps")
    expect(page.locator("[data-step='298']")).to_be_in_viewport()
    page.keyboard.press("j")
    expect(page.locator("[data-step='1']")).to_be_in_viewport()


def test_a_restart_keeps_samples_removed_and_watches_the_opened_folder_with_its_options(dashboard, page, tmp_path):
    log(tmp_path / "logs/herons.json", "Count the herons", "Seven.")
    first, rows = dashboard(), page.locator(".ms-run-list tbody tr")
    page.goto(first.url + "/runs")
    page.get_by_role("button", name="Remove…").click()
    page.get_by_role("button", name="Remove 67 runs").click()
    expect(page.get_by_text("No runs yet.")).to_be_visible()
    page.get_by_role("button", name="Outcomes and experiment").click()
    (tmp_path / "results.csv").write_text("run,passed\nherons,no\notters,yes\n")
    page.get_by_label("Or its path on this machine").fill(str(tmp_path / "results.csv"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Outcomes and experiment (1 set)")).to_be_visible()
    page.keyboard.press("Escape")
    page.get_by_label("Open a path on this machine").fill(str(tmp_path / "logs"))
    page.keyboard.press("Enter")
    expect(rows).to_have_count(1)
    page.goto("about:blank")
    first.stop()

    log(tmp_path / "logs/otters.json", "Weigh the otters", "Nine.")
    page.goto(dashboard().url + "/runs")
    expect(rows).to_have_text([re.compile("otters.*passed"), re.compile("herons.*failed")])
