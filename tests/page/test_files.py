import csv
import json

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.page.looking import MARKUP, assert_fits_a_phone, assert_markup_is_text, plotted
from tests.parts import traffic
from tests.parts.command import monitor


def write_table(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def test_a_replay_is_one_file_that_follows_the_theme(page, tmp_path):
    contract, log, html = (tmp_path / name for name in ("c.toml", "log.jsonl", "report.html"))
    more = f"[metrics.{json.dumps(MARKUP)}]\nfield='error'\nkind='rate'\nbetter='lower'\nlimit=0.1"
    contract.write_text(traffic.contract(more=more))
    events = traffic.events(1500, 0.3)
    traffic.append(log, [event | {"event_id": MARKUP + event["event_id"]} for event in events])
    done = monitor("replay", contract, log, "--html", html, "--json")
    assert done.code == 1

    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(html.as_uri())
    report = json.loads(done.out)
    expect(page.locator(".verdict")).to_contain_text(report["reasons"][0]["message"])
    estimates = plotted(page)[2]
    effect = report["metrics"]["error"]["absolute"]["estimate"]
    assert estimates["y"][-1] == pytest.approx(100 * effect, rel=1e-3)
    expect(page.locator("[data-chart]").nth(1)).to_contain_text("limit10%")
    assert_markup_is_text(page, times=4)
    assert asked == [html.as_uri()]

    page.emulate_media(color_scheme="dark")
    page.wait_for_function(
        "light => document.querySelector('[data-chart]').data[2].line.color != light",
        arg=estimates["line"]["color"],
    )
    assert_fits_a_phone(page)


def test_a_comparison(page, tmp_path):
    scores = [(1, 1)] * 30 + [(0, 1)] * 25 + [(1, 0)] * 2 + [(0, 0)] * 3
    rows = [(f"{MARKUP}{item}", *pair) for item, pair in enumerate(scores)]
    results, html = (
        write_table(tmp_path / "r.csv", ["item", "a", MARKUP], rows),
        tmp_path / "r.html",
    )
    done = monitor("compare", results, "--baseline", "a", "--candidate", MARKUP, "--html", html)
    assert done.code == 0
    page.goto(html.as_uri())
    expect(page.locator(".verdict h2")).to_contain_text("Passed")
    assert plotted(page)[1]["x"] == pytest.approx([100 * 23 / 60])
    assert_markup_is_text(page, times=3)
    assert_fits_a_phone(page)


def test_a_judges_calibration(page, tmp_path):
    random = np.random.default_rng(1)
    stated = random.choice([0.55, 0.9], 200)
    right = random.random(200) < stated
    rows = [(f"{MARKUP}{at}", 1, int(right[at]), stated[at]) for at in range(200)]
    labels = write_table(tmp_path / "labels.csv", ["item", "judge", "label", "p"], rows)
    options = ["--judge", "judge", "--label", "label", "--probability", "p"]
    html = tmp_path / "j.html"
    assert monitor("judge", labels, *options, "--html", html).code == 0
    page.goto(html.as_uri())
    bins = plotted(page)[1]
    assert bins["x"] == pytest.approx([0.55, 0.9])
    assert bins["y"] == pytest.approx([right[stated == p].mean() for p in (0.55, 0.9)])
    assert_markup_is_text(page, times=1)


def test_a_report_never_replaces_a_log(tmp_path):
    (contract := tmp_path / "c.toml").write_text(traffic.contract())
    traffic.append(log := tmp_path / "log.jsonl", traffic.events(5))
    before = log.read_text()
    done = monitor("replay", contract, log, "--html", log)
    assert (done.code, log.read_text()) == (2, before)
    assert "would overwrite" in done.err
    assert "folder that exists" in monitor("replay", contract, log, "--html", "no/r.html").err
