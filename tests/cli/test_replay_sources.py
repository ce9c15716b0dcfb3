import json

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from tests.experiment.test_join import JOINED_TEXT, SQL, tables
from tests.parts.command import monitor
from tests.parts.traffic import append


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Shuffled logs in three formats, the orders in two files."""
    folder, random = tmp_path_factory.mktemp("joined"), np.random.default_rng(0)
    logs = {name: pa.table(table) for name, table in tables(0).items()}
    logs = {name: log.take(random.permutation(len(log))) for name, log in logs.items()}
    (folder / "joined.toml").write_text(JOINED_TEXT)
    pyarrow.parquet.write_table(logs[None], folder / "exposures.parquet")
    pyarrow.csv.write_csv(logs["orders"][:700], folder / "a.csv")
    pyarrow.csv.write_csv(logs["orders"][700:], folder / "b.csv")
    append(folder / "judge.jsonl", logs["judge"].to_pylist())
    return folder


def replay(*sources):
    options = [word for source in sources for word in ("--source", source)]
    return monitor("replay", "joined.toml", "exposures.parquet", "--json", *options)


def test_shuffled_files_equal_their_sql_join(folder, monkeypatch):
    monkeypatch.chdir(folder)
    done = replay("orders=a.csv", "judge=judge.jsonl", "orders=b.csv")
    assert done.err == ""
    report = json.loads(done.out)

    with duckdb.connect() as database:
        database.execute("""
            create view exposures as from 'exposures.parquet';
            create view orders as from read_csv(['a.csv', 'b.csv']);
            create view judge as from 'judge.jsonl'""")
        times = "select ts from exposures union select ts from orders union select ts from judge"
        [(now,)] = database.sql(f"select max(ts) from ({times})").fetchall()
        rows = database.execute(SQL, {"now": now}).fetchall()
    expected = {(name, arm): value for name, arm, value in rows}
    unmatched = 1500 - expected.pop(("matched", 0))
    orders = report["sources"]["orders"]
    assert (orders["events"], orders["unmatched"]) == (1500, unmatched)
    found = {
        (name, arm): metric[label]
        for name, metric in report["metrics"].items()
        for arm, label in enumerate(("control", "canary"))
    }
    assert found == pytest.approx(expected, rel=1e-9)
    assert report["metrics"]["bought"]["missing"] == {"control": 0, "canary": 0}


@pytest.mark.parametrize(
    ("sources", "complaint"),
    [
        (["orders=a.csv"], "also reads judge: give --source judge=FILE"),
        (["order=a.csv"], 'did you mean "orders"'),
        (["a.csv"], "--source takes NAME=FILE"),
        (["orders=a.csv", "orders=a.csv", "judge=judge.jsonl"], "would count twice"),
        (["orders=judge.jsonl", "judge=judge.jsonl"], "'customer' (sources.orders.user)"),
        (["orders=a.csv", "judge=gone.csv"], "gone.csv: No such file"),
    ],
)
def test_a_wrong_source_is_named(folder, monkeypatch, sources, complaint):
    monkeypatch.chdir(folder)
    done = replay(*sources)
    assert (done.code, done.out) == (2, "")
    assert complaint in done.err


@pytest.mark.parametrize("command", ["plan", "calibrate"])
@pytest.mark.parametrize("key", ["source", "window"])
def test_rehearsals_refuse_what_they_cannot_plant(folder, tmp_path, command, key):
    windowed = """name = "windowed"
        [metrics.value]
        kind = "mean"
        better = "higher"
        per_user = "sum"
        window = "1h"
        margin.relative = 0.1"""
    (tmp_path / "c.toml").write_text(JOINED_TEXT if key == "source" else windowed)
    done = monitor(command, tmp_path / "c.toml", folder / "exposures.parquet")
    assert done.code == 2
    assert f"has a `{key}`, which plan and calibrate cannot rehearse" in done.err
