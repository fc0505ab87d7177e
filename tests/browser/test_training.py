from playwright.sync_api import expect

from tests.learning.teams import relay, write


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
