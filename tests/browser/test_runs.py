"""The Runs page as files come and go, and as several people write at once."""

import re
import subprocess

from playwright.sync_api import expect

from attribution.workspace import RunQuery, Workspace
from tests.browser.driver import settle, visit
from tests.support import COMMAND, SAMPLES, write_json
from tests.workspace.builders import correct


def log(path, task, said):
    steps = [{"speaker": "Planner", "message": "Begin."}, {"speaker": "Coder", "message": said}]
    write_json(path, {"task": task, "steps": steps})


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


def test_two_dashboards_and_a_command_write_at_once(dashboard, page, tmp_path):
    for number in range(600):
        log(tmp_path / f"logs/{number}.json", f"Task {number}", "Done.")
    tabs = [page, page.context.new_page()]
    for tab in tabs:
        visit(tab, dashboard(SAMPLES / "1-trip-budget.json").url)
    with subprocess.Popen([*COMMAND, "attribute", tmp_path / "logs", "--json"], stdout=subprocess.PIPE) as command:
        command.stdout.readline()  # its pipe fills up, so it cannot end before the rest is read
        for tab in tabs:
            tab.locator(".st-key-save button").first.click()
        printed = 1 + len(command.stdout.readlines())
    workspace = Workspace()
    for _ in range(300):
        if workspace.count_history(RunQuery()) == 2:
            break
        settle(page)
    tabs[1].close()
    assert (command.returncode, printed) == (0, 600)
    assert (workspace.count_runs(RunQuery()), workspace.count_history(RunQuery())) == (601, 2)
