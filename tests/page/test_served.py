import json

import pytest
from playwright.sync_api import expect

from tests.page.looking import MARKUP, assert_fits_a_phone, assert_markup_is_text, plotted, refresh
from tests.parts import traffic
from tests.parts.threaded import ThreadedMonitor

NAME = traffic.NAME


@pytest.fixture(autouse=True)
def _quick_clock(page):
    page.clock.install()


def test_from_no_data_to_a_stop_and_through_a_restart(page, tmp_path):
    with ThreadedMonitor(tmp_path) as monitor:
        page.goto(f"{monitor.url}/experiments/{NAME}")
        page.evaluate("window.neverReloaded = true")
        verdict = page.get_by_role("region", name="Verdict")
        expect(verdict).to_contain_text("No data yet")
        assert page.locator("[data-chart]").count() == 0

        monitor.write(500)
        with monitor.file.open("a") as file:
            file.write("not JSON\n")
        monitor.wait_for(NAME, "continue", events=500)
        refresh(page)
        expect(verdict).to_contain_text("Not known yet")
        expect(page.locator("#outlook")).to_contain_text("more to promote")
        expect(page.locator("#events")).to_contain_text("Not a JSON object")
        expect(page.locator("#health li.passed")).to_have_count(6)
        lower, upper, _ = (trace["y"] for trace in plotted(page))
        seen = monitor.report(NAME)["metrics"]["error"]["absolute"]
        assert (lower[-1], upper[-1]) == pytest.approx(
            (100 * seen["lower"], 100 * seen["upper"]), rel=1e-3
        )
        assert upper[-1] - lower[-1] < (upper[10] - lower[10]) / 2
        expect(page.locator("[data-chart]")).to_contain_text("margin+5pt")

        monitor.write(1000, 0.5, first=500, start=traffic.LONG_AGO + 50)
        report = monitor.wait_for(NAME, "stop", events=1500)
        refresh(page)
        expect(verdict).to_contain_text(report["reasons"][0]["message"])
        expect(page).to_have_title(f"Stop: {NAME}")
        expect(page.locator("[data-chart]")).to_contain_text("stop")
        assert "/checkout" not in page.locator("main").inner_text()  # Failing events' ids.
        before = page.locator("[data-chart]").get_attribute("data-chart")

        monitor.kill()
        refresh(page)
        expect(page.get_by_role("alert")).to_contain_text("not answering")
        expect(page).to_have_title(f"Offline. Stop: {NAME}")
        expect(verdict).to_contain_text("Roll back")

        monitor.start()
        refresh(page)
        expect(page.get_by_role("alert")).to_be_hidden()
        expect(page).to_have_title(f"Stop: {NAME}")
        assert page.locator("[data-chart]").get_attribute("data-chart") == before
        assert page.evaluate("window.neverReloaded")


def test_fifty_experiments_by_keyboard_with_the_stopped_one_first(page, tmp_path):
    names = [f"service-{number:02}" for number in range(50)]
    with ThreadedMonitor(tmp_path, *map(traffic.contract, names)) as monitor:
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(monitor.url)
        rows = page.locator(".listing a")
        expect(rows).to_have_count(50)
        for _ in range(3):
            page.keyboard.press("Tab")
        expect(page.locator(":focus")).to_contain_text("service-01")

        monitor.http.post("/v1/experiments/service-37/stop", json={"reason": "Seen by hand"})
        refresh(page)
        expect(rows.first).to_contain_text("service-37")
        expect(rows.first.locator(".badge")).to_have_text("stop")
        expect(page.locator(":focus")).to_contain_text("service-01")
        assert not any("plotly" in url for url in asked)
        assert_fits_a_phone(page)

        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text("service-01")
        monitor.http.delete("/v1/experiments/service-01")
        page.wait_for_load_state()
        refresh(page)
        expect(page.locator("main")).to_contain_text("There is no experiment service-01")


def test_markup_in_every_name_and_label_stays_text(page, tmp_path):
    name = json.dumps(MARKUP)
    more = f"""
        [metrics.{name}]
        kind = "rate"
        better = "lower"
        margin = {{ relative = 0.1 }}
        [slices]
        fields = [{json.dumps(MARKUP + "field")}]
        [events]
        canary = {name}
    """
    events = [
        event | {MARKUP: event["error"], MARKUP + "field": MARKUP + "\u202e"}
        for event in traffic.events(600, 0.4, labels=("control", MARKUP))
    ]
    with ThreadedMonitor(tmp_path, traffic.contract(more=more)) as monitor:
        answer = page.goto(f"{monitor.url}/experiments/{NAME}")
        assert "script-src 'self';" in answer.headers["content-security-policy"]
        traffic.append(monitor.file, events)
        monitor.wait_for(NAME, "stop", events=600)
        monitor.change("override", verdict="continue", reason=MARKUP).raise_for_status()
        refresh(page)  # So that the text comes through the script, as well as from the server.
        expect(page.locator("main")).to_contain_text("Overridden by hand")
        plotted(page, 1)
        assert_markup_is_text(page, times=6)
        assert "\u202e" not in page.content()
        assert_fits_a_phone(page)

        page.goto(monitor.url)
        assert_markup_is_text(page, times=1)
        assert page.goto(f"{monitor.url}/experiments/{NAME}?run={MARKUP}").status == 404
        assert_markup_is_text(page, times=1)
        assert monitor.http.get("/static/pages.py").status_code == 404
