"""Compare, Review, the breakdown of blame, and their reports."""

import os
import re

from playwright.sync_api import expect

from attribution import load_runs
from attribution.core import Fault, Label
from attribution.workspace import RunQuery, Workspace
from tests.browser.driver import choose, expect_saved, expect_step, settle
from tests.learning.teams import relay, write
from tests.support import LABELLED, SAMPLES
from tests.workspace.builders import TEAM, add, correct, judge

MARKUP = "![x](/trap) <img src=/trap> $a$"


def go_to(page, name):
    settle(page)
    page.get_by_test_id("stTopNavLink").filter(has_text=name).click()


def row(page, table, text):
    return page.locator(f".st-key-{table} tbody tr").filter(has_text=text).first


def download(page, menu, key, path):
    settle(page)
    page.get_by_role("button", name=menu).click()
    with page.expect_download() as started:
        page.locator(f".st-key-{key} button").click()
    started.value.save_as(path)
    return path


def test_a_team_compares_two_methods_corrects_a_disagreement_and_shares_the_report(
    dashboard, page, browser, model_server, tmp_path
):
    model_server.fault_at = 3
    model = {"MISSTEP_MODEL": model_server.chat["model"], "MISSTEP_API_BASE": model_server.url}
    page.goto(dashboard(*LABELLED, env=os.environ | model).url + "/compare?tab=Methods")
    page.get_by_role("button", name="Run methods").click()
    for name in ("heuristic", "all-at-once"):
        page.locator(f".st-key-method-{name} label").first.click()
        expect(page.locator(f".st-key-method-{name} input")).to_be_checked()
        settle(page)
    expect(page.locator(".ms-estimate")).to_contain_text("all-at-once")
    page.get_by_role("button", name="Run on 7 runs").click()
    expect(page.get_by_text("14 of 14 verdicts made (2 with no cause found)")).to_be_visible()
    step_accuracy = row(page, "scoreboard", "all-at-once").locator("td").nth(2)
    expect(step_accuracy).to_contain_text(re.compile(r"^0\.0%"))

    guessed = row(page, "grid", "6-leap-year-bug")
    expect(guessed).to_contain_text("No cause found")
    expect(guessed).not_to_contain_text(re.compile("split|agree"))
    disagreement = row(page, "grid", "3-sales-report")
    expect(disagreement).to_contain_text("split 2 ways")
    settle(page)
    disagreement.get_by_text("step 3").click()
    expect_step(page, 3)
    expect(page.get_by_text("This disputes the label, step 5.")).to_be_visible()
    page.get_by_placeholder("Reason").fill("It reads the wrong column.")
    page.get_by_role("button", name="Save, next").click()
    expect_saved(page)
    expect(page.locator(".ms-title h1")).not_to_contain_text("3-sales-report")

    go_to(page, "Compare")
    expect(step_accuracy).to_contain_text("14.3%")
    expect(page.get_by_text("Scored against 6 labels and 1 correction.")).to_be_visible()
    report = download(page, "Report", "report-html", tmp_path / "report.html")

    offline = browser.new_context(offline=True)
    reader, asked = offline.new_page(), []
    reader.on("request", lambda request: asked.append(request.url))
    reader.goto(report.as_uri())
    expect(reader.locator("header")).to_contain_text("A person has confirmed 1 of 7 verdicts.")
    run = reader.locator("article").filter(has_text="3-sales-report")
    for part in (".timeline svg", ".ms-story", ".card.verdict >> nth=1"):
        expect(run.locator(part)).to_be_visible()
    expect(run.locator(".card.correction")).to_contain_text("It reads the wrong column.")
    run.locator(".card.correction h4 a").click()
    expect(run.locator(".step.blamed")).to_be_in_viewport()
    assert asked == [report.as_uri()]
    offline.close()


def test_the_queue_is_reviewed_by_keyboard_and_undo_is_a_new_entry(dashboard, page, tmp_path):
    server, workspace = dashboard(SAMPLES / "1-trip-budget.json"), Workspace()
    split, unsure = add(workspace, "Split", label=Label(agent="Coder", step=1)), add(workspace, "Unsure")
    judge(workspace, split, "one", 1, confidence=0.9)
    judge(workspace, split, "two", 2, confidence=0.8, faults=[Fault(agent="Tester", mode="FM-3.3")])
    judge(workspace, unsure, "one", 1, confidence=0.1)
    page.goto(server.url + "/review")
    card, form, keys = page.locator(".ms-review-card"), page.locator(".ms-form"), page.keyboard

    expect(card.locator("h2")).to_have_text("logs/Split.json")
    keys.press("Enter")
    expect(form).to_contain_text("Choose a step first")
    keys.type("2wIt ran no test.")
    expect(form).to_contain_text("a method's suggestion). This disputes the label, step 1.")
    keys.type("\n\n")
    expect(card.locator("h2")).to_have_text("logs/Unsure.json")
    saved = workspace.correction(split.id)
    assert (saved.summary, saved.reason, saved.mode) == ("Tester, step 2", "It ran no test.", "FM-3.3")
    keys.type("o3\n\n")
    expect(card.locator("h2")).to_contain_text("1-trip-budget.json")
    expect(form).to_contain_text("Saved for Unsure.json")
    keys.press("z")
    expect(card.locator("h2")).to_have_text("logs/Unsure.json")
    keys.press("s")
    expect(card.locator("h2")).to_contain_text("1-trip-budget.json")
    assert [(made.call, made.step) for made in workspace.corrections(unsure.id)] == [("blame", 3), ("undo", None)]

    page.get_by_role("tab", name="Disputed labels").click()
    expect(row(page, "labels-disputed", "Split.json")).to_contain_text("It ran no test.")
    export = download(page, "Export corrections", "export-csv", tmp_path / "labels.csv")
    assert [(run.id, run.label.step) for run in load_runs(export)] == [(split.id, 2)]
    keys.press("Escape")
    page.get_by_role("tab", name="History").click()
    expect(row(page, "history", "Split.json")).to_contain_text(saved.author)
    row(page, "history", "Split.json").get_by_role("button", name="Undo").click()
    expect(page.locator(".st-key-history tbody tr")).to_have_count(4)
    assert workspace.count_runs(RunQuery(reviewed=True)) == 0


def test_figures_open_their_runs_and_log_text_stays_text_on_every_tab(dashboard, page):
    server, workspace = dashboard(SAMPLES / "1-trip-budget.json"), Workspace()
    runs = [
        add(
            workspace,
            MARKUP,
            [*TEAM[:2], (MARKUP, f"{MARKUP} The bill is {bill} dollars.")],
            label=Label(agent=MARKUP, step=2),
        )
        for bill in (40, 50)
    ]
    for run in runs:
        judge(workspace, run, MARKUP, 2, reason=f"The bill was misread {MARKUP}", confidence=0.7)
        judge(workspace, run, "heuristic", 1, confidence=0.2)
    page.goto(server.url + "/patterns")
    dialog = page.get_by_role("dialog")

    def opens(target, runs):
        settle(page)
        target.click(force=True)
        expect(dialog.locator("tbody tr")).to_have_count(runs)
        dialog.get_by_label("Close").click()
        expect(dialog).to_be_hidden()

    opens(row(page, "patterns", "Coder → ").get_by_role("button"), 2)
    row(page, "patterns", "Coder → ").get_by_role("button").click()
    dialog.get_by_role("button", name="Narrow the pages").first.click()
    expect(page.locator(".st-key-headline")).to_contain_text("2 of 2 runs")
    page.locator(".st-key-show-all-runs button").first.click()
    expect(page.locator(".st-key-headline")).to_contain_text("3 of 3 runs")
    go_to(page, "Compare")
    opens(row(page, "scoreboard", MARKUP).locator("td").nth(2), 1)
    page.get_by_role("tab", name="Agreement").click()
    opens(page.locator(".st-key-agreement button").first, 2)
    page.get_by_role("tab", name="Charts").click()
    expect(page.locator(".legend")).to_contain_text(MARKUP)
    opens(page.locator(".scatterlayer .point").first, 1)
    for tab, drawn in (("Splits", ".st-key-by-reference"), ("All measures", ".st-key-details")):
        page.get_by_role("tab", name=tab).click()
        expect(page.locator(drawn)).to_contain_text(MARKUP)
    page.get_by_role("tab", name="Side by side").click()
    expect(page.locator(".ms-pair")).to_contain_text("gives a number that is said in only one")

    page.goto(f"{server.url}/compare?run={runs[0].id}&beside={runs[1].id}")
    divergence = page.locator(".divergence + .row")
    expect(divergence.locator("mark")).to_have_text(["40", "50"])
    divergence.get_by_role("button").last.click()
    expect(page).to_have_url(re.compile(f"run={runs[1].id}&step=2"))
    expect_step(page, 2)
    go_to(page, "Review")
    expect(page.locator(".ms-review-card")).to_contain_text(MARKUP)


def test_a_downloaded_report_follows_the_selectors_on_screen(dashboard, page, tmp_path):
    server, workspace = dashboard(SAMPLES / "1-trip-budget.json"), Workspace()
    for name in ("First", "Second"):
        run = add(workspace, name, label=Label(agent="Coder", step=1))
        judge(workspace, run, "one", 1)
        judge(workspace, run, "heuristic", 1)
        correct(workspace, run, 2)

    def report():
        text = download(page, "Report", "report-markdown", tmp_path / "report.md").read_text("utf-8")
        page.keyboard.press("Escape")
        expect(page.locator(".st-key-report-markdown")).to_be_hidden()
        return text

    page.goto(f"{server.url}/patterns")
    choose(page, "Whose blame", "Verdicts of one")
    text = report()
    assert ("by the verdict of one." in text, "| Coder | 2 | 100% |" in text) == (True, True)

    page.goto(f"{server.url}/compare?tab=Methods")
    choose(page, "Score against", "Against corrections only")
    assert "Scored against 2 corrections." in report()
    choose(page, "Score against", "Against labels only")
    assert "Scored against 3 labels." in report()
    page.get_by_text("that every method has judged").click()
    expect(page.get_by_text("Scored against 2 labels.")).to_be_visible()
    assert "Scored against 2 labels." in report()


def open_panel(page, server):
    page.goto(server.url.split("?")[0].rstrip("/") + "/review")
    page.get_by_role("tab", name="Train").click()


def test_the_review_page_trains_a_ranker_and_reports_on_it(page, dashboard, tmp_path, home):
    open_panel(page, dashboard(write(tmp_path / "runs", map(relay, range(20)))))
    expect(page.get_by_text("20 labelled or corrected runs")).to_be_visible()
    page.get_by_role("button", name="Train").click()
    expect(page.get_by_text("ranker for relay")).to_be_visible()
    expect(page.get_by_text("Before: shipped model")).to_be_visible()
    expect(page.get_by_text("auto now uses it")).to_be_visible()
    assert len(list((home / "models").iterdir())) == 1
