from playwright.sync_api import expect


def test_the_dashboard_opens_on_the_blamed_step_of_a_sample(dashboard, page):
    page.goto(dashboard().url)
    expect(page.locator("[data-step][aria-selected=true]")).to_have_attribute("data-step", "10")
