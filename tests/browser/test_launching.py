"""Choosing a first model, launches that fail or meet their limit, pasting again, examples, and the scoreboard."""

import json
import os
import re

from playwright.sync_api import expect

from attribution.judges.models import PROVIDERS
from tests.browser.driver import choose, settle
from tests.judges.runs import planted_file
from tests.judges.server import FAULT, Reply, failure, prompt_of
from tests.learning import teams
from tests.support import misstep, records

METHODS = "/compare?tab=Methods"


def logs(folder, number, **fields):
    for index in range(number):
        planted_file(folder / f"run{index}.json", task=f"Add up box {index}.", **fields)
    return folder


def tick(page, *methods):
    settle(page)  # the redraw at the end of a launch would close the menu again
    page.get_by_role("button", name="Run methods").click()
    for name in methods:
        box = page.locator(f".st-key-method-{name}")
        if not box.locator("input").is_checked():
            box.locator("label").first.click()
        expect(box.locator("input")).to_be_checked()
    settle(page)


def launch(page, *methods):
    tick(page, *methods)
    page.locator(".st-key-launch button").click()


def enter(page, label, text):
    page.get_by_test_id("stSidebar").get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")
    settle(page)


def open_sidebar(page):
    expect(page.get_by_role("button", name="Run methods")).to_be_visible()
    settle(page)
    if page.get_by_test_id("stExpandSidebarButton").count():  # a reload leaves it open
        page.get_by_test_id("stExpandSidebarButton").click()
    expect(page.get_by_role("button", name="Test the connection")).to_be_visible()
    return page.get_by_test_id("stSidebar")


def score_row(page, name):
    return page.locator(".st-key-scoreboard tr").filter(has=page.get_by_text(name, exact=True))


def grid(page):
    return page.locator(".st-key-grid")


def test_a_model_is_one_click_and_outlives_a_reload(dashboard, page, model_server, tmp_path):
    model_server.pages["/api/tags"] = Reply(body={"models": [{"name": "small:1b"}]})
    variables = {"OPENAI_API_KEY": "a-test-key", "OPENAI_API_BASE": model_server.url}
    variables["OLLAMA_HOST"] = model_server.url.removesuffix("/v1")
    page.goto(dashboard(logs(tmp_path / "logs", 1), env=os.environ | variables).url + METHODS)
    tick(page, "auto")
    page.locator(".st-key-launcher-form").get_by_role("button", name="Use OpenAI").click()
    expect(page.locator(".ms-estimate tr")).to_have_count(2)
    page.keyboard.press("Escape")
    sidebar = open_sidebar(page)
    name = sidebar.get_by_label("Name", exact=True)
    expect(name).to_have_value(PROVIDERS["openai"].model)
    enter(page, "US dollars", "2.5")
    enter(page, "Key", "typed-key")
    assert model_server.requests == []

    page.reload()
    open_sidebar(page)
    expect(name).to_have_value(PROVIDERS["openai"].model)
    expect(sidebar.get_by_label("US dollars", exact=True)).to_have_value("2.50")
    expect(sidebar).to_contain_text("A key is not kept")
    enter(page, "Name", "gpt-4o")
    enter(page, "Key", "typed\xa0-key\u200b")
    sidebar.get_by_role("button", name="Test the connection").click()
    expect(page.locator(".ms-good")).to_be_visible()
    assert model_server.keys == ["Bearer typed-key"]

    enter(page, "Name", "")
    expect(sidebar.get_by_role("button", name="Use Anthropic")).to_have_count(0)
    sidebar.get_by_role("button", name="Find Ollama's models").click()
    choose(page, "Ollama's models", "ollama_chat/small:1b")
    expect(name).to_have_value("ollama_chat/small:1b")
    expect(sidebar.get_by_label("Key", exact=True)).to_have_value("")
    assert len(model_server.requests) == 1
    sidebar.get_by_role("button", name="Test the connection").click()
    expect(sidebar.locator(".ms-notice")).to_contain_text("“US dollars” in the sidebar cannot be kept")


def test_failed_and_unjudged_runs_are_not_verdicts_or_scores(dashboard, page, model_server, tmp_path):
    folder = logs(tmp_path / "logs", 6, label={"step": 4})
    planted_file(folder / "passed.json", task="Add up nothing.", outcome="succeeded")
    flags = [*model_server.flags(model_server.priced), "--max-calls", 2, "--concurrency", 1]
    page.goto(dashboard(folder, *flags).url + METHODS)
    jobs, headline = page.locator(".st-key-jobs"), page.locator(".ms-headline")
    model_server.always(failure(401, "Incorrect key"))
    tick(page, "all-at-once")
    expect(page.get_by_text("Also judge 1 run that passed")).to_be_visible()
    expect(page.locator(".st-key-method-checks input")).to_be_disabled()
    page.get_by_role("button", name="Run on 6 runs").click()
    expect(jobs).to_contain_text("0 of 6 verdicts made, 6 failed.")
    expect(jobs.locator(".ms-notice")).to_contain_text("is missing, wrong")
    row = score_row(page, "all-at-once · gpt-4o")
    expect(row).to_contain_text("6 failed")
    expect(row).not_to_contain_text(re.compile(r"0\.0%|free"))

    model_server.always(None)
    launch(page, "all-at-once")
    expect(jobs).to_contain_text("2 of 6 verdicts made, 4 stopped by the limit.")
    expect(jobs.locator(".ms-notice")).to_contain_text("The budget of 2 calls is spent")
    expect(headline).to_contain_text("Not compared until every run is judged: all-at-once · gpt-4o (2 of 6)")
    [score] = records(misstep("evaluate", folder, "-m", "all-at-once", "--json"))
    expect(row).to_contain_text(f"${score['usage']['cost'] / 2:.4f}")
    page.get_by_text("Only the 2 runs that every method has judged").click()
    expect(headline).to_contain_text(re.compile("all-at-once · gpt-4o is .* It beats chance"))
    expect(row).to_contain_text(re.compile(r"100\.0%.*yes"))
    assert not model_server.asked("Add up nothing")


def test_a_failed_second_launch_says_why_and_keeps_the_verdict(dashboard, page, model_server, tmp_path):
    page.goto(dashboard(logs(tmp_path / "logs", 1), *model_server.flags()).url + METHODS)
    launch(page, "all-at-once")
    expect(page.get_by_test_id("stToast")).to_contain_text("1 of 1 verdict made")
    model_server.always(Reply("I cannot say."))
    open_sidebar(page)
    enter(page, "Context, tokens", "1024")
    launch(page, "all-at-once")
    expect(page.locator(".st-key-jobs")).to_contain_text("0 of 1 verdict made, 1 failed")
    expect(page.locator(".st-key-jobs .ms-notice")).to_contain_text("“Context, tokens” in the sidebar")
    expect(grid(page).locator("td").nth(2)).to_contain_text("step 4")


def test_a_paste_goes_on_under_a_new_name_and_can_be_done_again(dashboard, page, tmp_path):
    page.goto(dashboard(logs(tmp_path / "logs", 2)).url + METHODS)
    dialog = page.get_by_role("dialog").filter(has_text="Which chat?")

    def start():
        tick(page, "all-at-once")
        page.get_by_role("button", name="Copy prompt, paste reply").click()

    def reply(number, step):
        expect(dialog).to_contain_text(f"on run {number} of 2")
        settle(page)
        answer = {"reason": "Made up.", "quote": FAULT, "mode": "other", "top": [{"step": step, "percent": 70}]}
        dialog.get_by_label("Reply", exact=True).fill(json.dumps({"q1": answer}))
        dialog.get_by_role("button", name="Use this reply").click()

    def expect_steps(step):
        expect(dialog).to_have_count(0)
        column = grid(page).locator("th").all_text_contents().index("all-at-once · pasted Chatty")
        expect(grid(page).locator(f"td:nth-child({column + 1})")).to_contain_text([f"step {step}"] * 2)

    start()
    reply(1, 4)
    expect(dialog).to_contain_text("on run 2 of 2")
    dialog.get_by_label("Which chat?").fill("Chatty")
    page.keyboard.press("Enter")
    settle(page)
    reply(2, 4)
    expect(grid(page).locator("th", has_text="Chatty")).to_be_visible()
    expect_steps(4)

    start()
    dialog.get_by_role("button", name="Ask again").click()
    reply(1, 2)
    reply(2, 2)
    expect_steps(2)


def test_examples_are_offered_from_five_corrections(dashboard, page, model_server, tmp_path):
    folder = logs(tmp_path / "logs", 6)
    for index in range(4):
        misstep("correct", folder / f"run{index}.json", "--step", 4, "--reason", "Nobody had counted.")
    page.goto(dashboard(folder, *model_server.flags()).url + METHODS)
    tick(page, "all-at-once")
    expect(page.locator(".ms-estimate")).to_be_visible()
    expect(page.locator(".st-key-use-examples")).to_have_count(0)
    page.locator(".st-key-launch button").click()
    expect(page.locator(".st-key-jobs")).to_contain_text("6 of 6 verdicts made.")

    misstep("correct", folder / "run4.json", "--step", 4)
    tick(page, "all-at-once")
    expect(page.get_by_text("This sends other runs' text")).to_be_visible()
    expect(page.locator(".ms-estimate")).to_contain_text("stored already")
    page.locator(".st-key-use-examples label").first.click()
    expect(page.locator(".ms-estimate")).to_contain_text("The model is on this machine")
    page.locator(".st-key-launch button").click()
    expect(score_row(page, "all-at-once · openai/scripted · examples=6")).to_contain_text(re.compile(r"100\.0%.*yes"))
    expect(score_row(page, "all-at-once · openai/scripted")).to_be_visible()
    assert ["Nobody had counted." in prompt_of(body) for body in model_server.requests] == [False] * 6 + [True] * 6

    tick(page, "all-at-once")
    page.get_by_role("button", name="Copy prompt, paste reply").click()
    expect(page.get_by_role("dialog").locator("pre")).to_contain_text("Why: Nobody had counted.")


def test_training_says_whether_it_helped_and_compare_follows(dashboard, page, tmp_path):
    folder = teams.write(tmp_path / "runs", map(teams.relay, range(20)))
    [before] = records(misstep("evaluate", folder, "-m", "ranker", "--json"))
    url = dashboard(folder).url
    page.goto(url + "/review")
    page.get_by_role("tab", name="Train").click()
    page.get_by_role("button", name="Train").click()
    report = page.get_by_text(
        re.compile(rf"It is better than the model before: .* against {before['step_accuracy']:.1%}")
    )
    after = re.search(r"[\d.]+%", report.text_content())[0]
    page.goto(url + METHODS)
    expect(score_row(page, "ranker").locator("td").nth(2)).to_contain_text(after)
