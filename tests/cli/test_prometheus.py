"""`init`, `replay`, `run` and `verify` on a real Prometheus, which promtool has filled."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest

from studies.counters.service import START, Harm, Service, scraped
from tests.parts.command import monitor
from tests.parts.monitor import Monitor
from tests.parts.prometheus import Prometheus
from tests.parts.stand_in import stand_in

SECONDS = 1500
ENDED = int(time.time()) // 15 * 15 - 30
BUSY = Service(pods=2, rate=40)


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Prometheus]:
    prometheus = Prometheus(tmp_path_factory.mktemp("prometheus"), [])
    prometheus.fill(
        line
        for job, harm in (("good", Harm()), ("bad", Harm(errors=3)))
        for line in scraped(BUSY, harm, SECONDS, np.random.default_rng(5)).lines(job, ENDED)
    )
    with prometheus:
        yield prometheus


def drafted(server: Prometheus, job: str, folder: Path) -> Path:
    path = folder / f"{job}.toml"
    done = monitor("init", "--prometheus", server.url, "--select", f'{{job="{job}"}}', "-o", path)
    assert done.code == 0, done.err
    return path


@pytest.mark.parametrize(("job", "verdict", "code"), [("good", "promote", 0), ("bad", "stop", 1)])
def test_the_unedited_draft_decides_and_its_record_is_verified(
    server: Prometheus, tmp_path: Path, job: str, verdict: str, code: int
) -> None:
    contract, record = drafted(server, job, tmp_path), tmp_path / "record.json"
    done = monitor("replay", contract, "--prometheus", server.url, "--json", "--record", record)
    assert (json.loads(done.out)["verdict"], done.code) == (verdict, code)
    assert json.loads(done.out)["metrics"]["client_errors"]["absolute"]["upper"] < 0.005
    assert monitor("verify", record, "--prometheus", server.url).code == 0
    assert "--prometheus" in monitor("verify", record).err


def test_from_and_to_choose_the_intervals(server: Prometheus, tmp_path: Path) -> None:
    words = ["replay", drafted(server, "good", tmp_path), "--prometheus", server.url, "--json"]
    report = json.loads(monitor(*words, "--from", ENDED - 600, "--to", ENDED - 300).out)
    assert report["events"]["canary"] == pytest.approx(300 * BUSY.pods * BUSY.rate, rel=0.03)
    assert "has not risen" in monitor(*words, "--from", "9h", "--to", "8h").err


def test_a_run_survives_a_restart_and_is_verified(server: Prometheus, tmp_path: Path) -> None:
    contract, record = drafted(server, "bad", tmp_path), tmp_path / "record.json"
    replayed = json.loads(monitor("replay", contract, "--prometheus", server.url, "--json").out)
    events = sum(replayed["events"].values())
    texts = [contract.read_text(), drafted(server, "good", tmp_path).read_text()]
    options = ["--prometheus", server.url, "--stale-after", "20s"]  # The last scrape is older.
    with Monitor(tmp_path / "run", texts, options) as run:
        run.wait_for("bad", "stop", events)
        assert "stale" in [reason["code"] for reason in run.wait_for("good", "continue")["reasons"]]
        run.stop()
        run.start()
        assert run.wait_for("bad", "stop", events)["decided"] == replayed["decided"]
        records = run.http.get("/v1/experiments/bad/records").json()["records"]
    record.write_text(json.dumps(records[-1]))
    done = monitor("verify", record, "--prometheus", server.url)
    assert done.code == 0, done.out + done.err


def test_a_contract_and_its_source_must_match(server: Prometheus, tmp_path: Path) -> None:
    plain, log = tmp_path / "plain.toml", tmp_path / "log.jsonl"
    plain.write_text('name = "x"\nmetrics.e = { kind = "rate", better = "lower", max_events = 0 }')
    log.write_text('{"e": 1}\n')
    assert "no [prometheus]" in monitor("replay", plain, "--prometheus", server.url).err
    assert "--prometheus" in monitor("replay", drafted(server, "good", tmp_path), log).err
    assert "no series" in monitor("init", "--prometheus", server.url, "--select", '{job="x"}').err
    assert "not a selector" in monitor("init", "--prometheus", server.url, "--select", "job=x").err


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (200, b'{"data":{"result":[{"value":[1,"1"]}]},"warnings":["a store is down"]}', "is down"),
        (200, b'{"data":{"result":[{"value":[1,"1"]}]},"isPartial":true}', "partial"),
        (200, b'{"data":{"result":[{"val', "cut short"),
        (503, b'{"status":"error","error":"query timed out"}', "timed out"),
        (503, b"Service Unavailable", "starting"),
        (401, b"", "MONITOR_PROMETHEUS_TOKEN"),
    ],
)
def test_an_answer_that_is_not_whole_is_not_used(status: int, body: bytes, cause: str) -> None:
    with stand_in() as store:
        store.answer = status, body
        done = monitor("init", "--prometheus", store.url, "--select", '{job="shop"}')
    assert (done.code, cause in done.err) == (2, True), done.err


def test_from_and_to_apply_to_files_too(tmp_path: Path) -> None:
    log, contract, record = (tmp_path / name for name in ("log.csv", "c.toml", "record.json"))
    arms = [("v1", "v2")] * 400 + [("v2", "v3")] * 200
    rows = (f"{START + n},u{n},{each[n % 2]},200" for n, each in enumerate(arms))
    log.write_text("\n".join(["ts,user_id,version,status", *rows]))
    period = ["--from", int(START + 400), "--to", int(START + 500)]
    assert monitor("init", log, "-o", contract, *period).code == 0
    assert "v1" not in contract.read_text()
    report = json.loads(monitor("replay", contract, log, "--json", "--record", record, *period).out)
    assert report["events"] == {"control": 50, "canary": 50}
    assert monitor("verify", record).code == 0
    assert "no event" in monitor("replay", contract, log, "--to", "2001-01-01").err
