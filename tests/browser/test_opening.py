"""Getting runs in: uploads, paths, pasted text, pulled traces and received ones."""

import json
import os
import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from attribution.workspace import RunQuery, Workspace
from tests.browser.driver import choose, expect_saved, expect_step, save_button, settle
from tests.integrations.platforms.stand_ins import Langfuse
from tests.integrations.platforms.traces import booking
from tests.integrations.traces import conversation, post, request, run_example
from tests.support import LABELLED, write_json


def run(task):
    return {"task": task, "steps": [{"speaker": "Planner", "message": task}, {"speaker": "Coder", "message": "Done."}]}


def upload(page, name, text):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": text.encode()}
    page.locator("input[type=file]").first.set_input_files(file)


def test_logs_open_by_upload_folder_path_and_paste_and_bad_ones_say_why(dashboard, page, tmp_path):
    page.goto(dashboard().url + "/runs")
    upload(page, "one.json", json.dumps(run("Count the herons")))
    expect(page.get_by_text("Count the herons")).to_be_visible()

    write_json(tmp_path / "logs/two.json", run("Weigh the otters"))
    write_json(tmp_path / "logs/fine.json", run("Feed the newts") | {"outcome": "succeeded"})
    (tmp_path / "logs/README.md").write_text("About these logs")
    page.get_by_label("Open a path on this machine").fill(str(tmp_path / "logs"))
    page.keyboard.press("Enter")
    expect(page.get_by_text("2 runs read, 1 that succeeded not attributed, 1 other file skipped.")).to_be_visible()
    expect(page.get_by_text("Weigh the otters")).to_be_visible()

    write_json(tmp_path / "sent/deep/three.json", run("Ring the swifts"))
    write_json(tmp_path / "sent/package.json", {"name": "birds", "version": "1.0.0"})
    page.locator("input[type=file]").nth(1).set_input_files(tmp_path / "sent")
    expect(page.get_by_text("Ring the swifts")).to_be_visible()
    expect(page.get_by_text("1 run read, 1 other file skipped.")).to_be_visible()

    page.get_by_role("button", name="Paste a log").click()
    page.get_by_label("Log text").fill(repr(run("Tag the seals")))
    page.get_by_role("button", name="Read it").click()
    expect(page.get_by_label("Log text")).to_be_hidden()
    expect(page.get_by_text("Tag the seals")).to_be_visible()
    page.get_by_role("button", name="Paste a log").click()
    page.get_by_label("Log text").fill(repr(run("Tag the whales")))
    page.get_by_role("button", name="Read it").click()
    pasted = page.get_by_role("link", name="pasted text")
    expect(pasted).to_have_count(2)
    assert len(set(pasted.all_text_contents())) == 2

    upload(page, "![x](x.png).json", '{"steps": [{"speaker": "A", "mess')
    expect(page.get_by_role("alert").filter(has_text="![x](x.png).json: is cut off in line 1")).to_be_visible()
    expect(page.get_by_text("Count the herons")).to_be_visible()


def test_a_table_opens_once_its_columns_are_mapped(dashboard, page):
    page.goto(dashboard().url + "/runs")
    upload(page, "chat.csv", "Wer;Was;Auftrag\nPlanner;Zähle sie;Count the storks\nCoder;Sieben;\n")
    expect(page.get_by_role("alert").filter(has_text="'Wer', 'Was' and 'Auftrag'")).to_be_visible()
    confirm = page.get_by_role("button", name="Open with these columns")
    expect(confirm).to_be_disabled()
    for field, column in (("Speaker", "Wer"), ("Message", "Was"), ("Task", "Auftrag")):
        choose(page, field, column)
    expect(page.get_by_text("The first has 2 steps.")).to_be_visible()
    expect(page.get_by_text("Task: Count the storks")).to_be_visible()
    confirm.click()
    expect(page.get_by_text("1 run read.")).to_be_visible()
    expect(page.get_by_text("Count the storks", exact=True)).to_be_visible()


def test_reading_options_apply_to_the_next_upload(dashboard, page):
    page.goto(dashboard().url + "/runs")
    page.get_by_role("button", name="Reading options").click()
    labels = {"name": "labels.csv", "mimeType": "text/csv", "buffer": b"run,agent,step\none,Coder,1\nlost,Coder,1\n"}
    page.get_by_test_id("stPopoverBody").locator("input[type=file]").set_input_files(labels)
    expect(page.get_by_role("button", name="Reading options (1 set)")).to_be_visible()
    page.keyboard.press("Escape")
    upload(page, "one.json", json.dumps(run("Count the herons")))
    expect(page.get_by_role("alert").filter(has_text="labels.csv: 1 row matched no run: lost.")).to_be_visible()


def test_uploads_with_one_name_all_count_and_take_outcomes_afterwards(dashboard, page):
    page.goto(dashboard(*LABELLED).url + "/runs")  # samples with no outcomes
    expect(page.locator(".ms-pass-rate")).to_be_visible()
    logs = [json.dumps(run(f"Count the {birds}") | {"task_id": birds}).encode() for birds in ("herons", "swifts")]
    files = [{"name": "run.json", "mimeType": "application/json", "buffer": text} for text in logs]
    page.locator("input[type=file]").first.set_input_files(files)
    expect(page.get_by_role("link", name="run (2).json")).to_be_visible()
    expect(page.locator(".ms-pass-rate")).to_contain_text("No run here has an outcome")

    table = {"name": "results.csv", "mimeType": "text/csv", "buffer": b"task_id,passed\nherons,1\nswifts,0\nstorks,0\n"}
    page.get_by_role("button", name="Outcomes and experiment").click()
    page.get_by_test_id("stPopoverBody").locator("input[type=file]").set_input_files(table)
    expect(page.get_by_role("button", name="Outcomes and experiment (1 set)")).to_be_visible()
    page.get_by_role("textbox", name="Experiment's name").fill("nightly")
    page.get_by_role("button", name="Apply to the logs opened last").click()
    expect(page.locator(".ms-pass-rate")).to_contain_text("50% passed of 2 graded runs")
    expect(page.get_by_role("alert").filter(has_text="1 row matched no run")).to_be_visible()
    page.keyboard.press("Escape")
    choose(page, "Any experiment", "nightly")
    expect(page.locator(".ms-run-list tbody tr")).to_have_count(2)
    assert Workspace().count_runs(RunQuery(words="herons")) == 1


def test_traces_are_pulled_from_the_open_form_and_link_to_their_source(page, dashboard):
    platform, spans = Langfuse(), booking(0, breaks=True)
    platform.create("hotel")
    platform.send([*spans, *booking(1)])
    platform.score(spans[0], 0)
    server = dashboard(env=os.environ | platform.variables("a-made-up-key"))

    with closing(platform.gateway):
        page.goto(f"{server.url}/runs")
        platform.gateway.fault = lambda request: (401, {"message": "Invalid credentials."})
        page.get_by_role("button", name="Pull traces").click()
        choose(page, "Platform", "Langfuse")
        expect(page.get_by_text("LANGFUSE_BASE_URL")).to_be_visible()
        page.get_by_text("Only traces with a failing score").click()
        settle(page)
        page.get_by_role("button", name="Pull", exact=True).click()
        expect(page.get_by_text("refused the key (HTTP 401)")).to_be_visible()

        platform.gateway.fault = lambda request: None
        settle(page)
        page.get_by_role("button", name="Pull traces").click()
        expect(page.get_by_text("LANGFUSE_BASE_URL")).to_be_visible()
        page.get_by_role("button", name="Pull", exact=True).click()
        expect(page.get_by_text("1 run read.")).to_be_visible()

    page.get_by_text("Book room 100 for Ada.").first.click()
    link = page.get_by_role("link", name="Open in Langfuse")
    expect(link).to_have_attribute("href", f"{platform.gateway.url}/project/p1/traces/{spans[0].trace}")
    expect(link).to_have_attribute("target", "_blank")


def test_the_page_waits_opens_the_first_run_and_is_not_disturbed_by_later_ones(page, dashboard):
    page.goto(dashboard("--listen-port", 0).url)
    address = page.locator(".st-key-waiting-for-traces pre").inner_text().partition("=")[2].strip()
    post(address, b"", path="/![x](/trap)")
    expect(page.get_by_role("alert")).to_contain_text("Nothing is at '/![x](/trap)'")

    run_example(address)
    expect(page.locator(".ms-story-head")).to_contain_text(re.compile("Suspect.*Planner, step 3"))
    expect_step(page, 3)
    line = page.locator(".ms-listening")
    expect(line).to_have_text(f"Listening at {address}1 run received")

    first, reason = re.search(r"run=(\w+)", page.url)[1], page.get_by_role("textbox", name="Reason")
    reason.press_sequentially("It swapped ")
    place, spans = reason.bounding_box(), conversation(1)
    post(address, request(spans[:4]))
    expect(line).to_contain_text("2 runs received")
    page.keyboard.type("two digits.")
    expect(reason).to_have_value("It swapped two digits.")
    assert (f"run={first}" in page.url, reason.bounding_box()) == (True, pytest.approx(place, abs=2))
    save_button(page).click()
    expect_saved(page)
    assert Workspace().correction(first).reason == "It swapped two digits."

    page.get_by_role("link", name="Runs", exact=True).click()
    expect(page.get_by_text("Count the crates in store 1.")).to_be_visible()
    page.get_by_role("button", name="Open the latest").click()
    expect(page.locator("[data-step][aria-selected]")).to_have_count(3)
    expect(page.locator(".ms-title h1")).to_have_text("Count the crates in store 1.")
    post(address, request(spans[4:]))
    expect(page.locator("[data-step][aria-selected]")).to_have_count(5)
    expect(line).to_contain_text("2 runs received")
