"""What the tests of the page and of the reports ask of a browser."""

from playwright.sync_api import expect

expect.set_options(timeout=30_000)

MARKUP = "</script><img src=x onerror=alert(1)><b id=made>'\"{{7*7}}"


def plotted(page, number=0):
    """A chart's traces, once the library has drawn them."""
    chart = page.locator("[data-chart]").nth(number)
    expect(chart.locator(".scatterlayer .trace").first).to_be_attached()
    return chart.evaluate("chart => chart.data")


def assert_markup_is_text(page, times):
    assert page.locator("main").inner_text().count(MARKUP) >= times
    assert page.locator("img, #made").count() == 0


def assert_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 360")


def refresh(page):
    """Let the page's timer run out now. Needs `page.clock.install()` before the page is opened."""
    page.clock.fast_forward(2000)
