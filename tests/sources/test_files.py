"""Each way of saving a log must give the clean file's events, or a message that names the cause."""

import bz2
import gzip
import io
import json
import lzma
import os
import tempfile
import threading
import tracemalloc
import zipfile
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from monitor import Contract, InputError
from monitor.engine import Engine
from monitor.events.batch import Events
from monitor.sources.files import Dialect, Log, opening, sorting
from monitor.sources.files import parquet as parquet_reader

CONTRACT = Contract.parse("""
name = "files"
metrics.error = { kind = "rate", better = "lower", margin = { relative = 0.2 } }
metrics.latency_ms = { kind = "mean", better = "lower", margin = { relative = 0.2 } }
""")
CSV = """user_id,arm,ts,error,latency_ms,note
007,control,2030-01-14 09:00:00,false,1234.5,a
7,canary,2030-01-02 09:05:00,true,12.25,b
é8,canary,2030-01-03 17:00:00,false,1.125,c
"""
RECORDS = [
    dict(zip(CSV.split("\n")[0].split(","), line.split(","), strict=True))
    for line in CSV.splitlines()[1:]
]
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv", contract=CONTRACT, **dialect):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_paths([path], contract, **dialect)

    return read


def read_paths(paths, contract=CONTRACT, **dialect):
    log = Log(contract, paths, Dialect(**dialect))
    return Events.concat(list(log.events(lambda step, done: None, ""))), log


def essence(events):
    columns = events.rejection, events.user, events.served, events.time, *events.values.values()
    return [column.tolist() for column in columns]


def parquet(table):
    file = io.BytesIO()
    pq.write_table(table, file)
    return file.getvalue()


def zipped(*members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return file.getvalue()


def test_the_clean_file_is_read_in_time_order(read):
    events, log = read(CSV)
    assert events.values["latency_ms"].tolist() == [12.25, 1.125, 1234.5]
    assert events.values["error"].tolist() == [1, 0, 0]
    assert events.time[0] == datetime(2030, 1, 2, 9, 5, tzinfo=UTC).timestamp()
    assert events.position.tolist() == [3, 4, 2]
    assert len(set(events.user)) == 3  # 007 is not 7.
    assert not log.warnings


EUROPEAN = CSV.replace(",", ";").replace(".", ",")
SAVED = {
    "bom": "\ufeff" + CSV,
    "crlf": CSV.replace("\n", "\r\n"),
    "mixed line ends": CSV.replace("a\n", "a\r\n").replace("b\n", "b\r"),
    "no last line end": CSV.rstrip(),
    "tabs": CSV.replace(",", "\t"),
    "pipes": CSV.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "points for thousands": EUROPEAN.replace("1234", "1.234"),
    "spaces for thousands": EUROPEAN.replace("1234", "1\u00a0234"),
    "commas for thousands": CSV.replace("1234.5", '"1,234.5"'),
    "header in words": CSV.replace("user_id,arm,ts,error", " User ID,ARM ,Ts,Error"),
    "title": "Checkout, January\nsep=,\n\n" + CSV,
    "empty rows": CSV.replace("b\n", "b\n\n   \n") + "\n",
    "rows of separators": CSV + ",,,,,\n",
    "spaces and quotes": "".join(
        '"' + line.replace(",", '", "') + '"\n' for line in CSV.splitlines()
    ),
    "trailing separator": CSV.replace("\n", ",\n"),
    "a note of two lines": CSV.replace(",b\n", ',"b,\n""b"""\n'),
    "day first": CSV.replace("2030-01-14", "14/01/2030")
    .replace("2030-01-02 09", "2/1/2030 9")
    .replace("2030-01-03", "03/01/2030"),
    "month first": CSV.replace("2030-01-14", "1/14/2030")
    .replace("2030-01-02", "1/2/2030")
    .replace("2030-01-03 17:00:00", "1/3/2030 5:00 PM"),
    "json lines": JSONL,
    "json lines from Windows": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "parquet": parquet(pa.Table.from_pylist(RECORDS)),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it(read, way):
    events, log = read(SAVED[way], "log")
    assert essence(events) == essence(read(CSV)[0])
    assert not log.broken


PACKINGS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: zstandard.compress(data[:20]) + zstandard.compress(data[20:]),
    "zip": lambda data: zipped(("logs/log", data), ("__MACOSX/logs/._log", b"")),
}


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("content", [CSV.encode(), JSONL.encode(), SAVED["parquet"]], ids="cjp")
def test_compressed_files_and_their_truncation(read, packing, content):
    packed = PACKINGS[packing](content)
    assert essence(read(packed, f"log.{packing}")[0]) == essence(read(CSV)[0])
    with pytest.raises(InputError, match="cut short"):
        read(packed[:-12], f"log.{packing}")


@pytest.mark.parametrize(
    ("content", "message", "dialect"),
    [
        (CSV.encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
        (CSV.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (JSONL.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (CSV.replace(",", "^"), "--separator", {"separator": "^"}),
    ],
    ids=["cp1252", "utf-16", "utf-16 json", "separator"],
)
def test_the_option_that_a_message_names_settles_it(read, content, message, dialect):
    with pytest.raises(InputError, match=message):
        read(content, "log.jsonl" if "{" in str(content) else "log.csv")
    assert essence(read(content, "log", **dialect)[0]) == essence(read(CSV)[0])


@pytest.mark.parametrize(
    ("written", "point", "comma"), [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)]
)
def test_an_ambiguous_number_is_never_guessed(read, written, point, comma):
    content = f"user_id;arm;error;latency_ms\n1;canary;0;5\n2;control;0;{written}\n"
    with pytest.raises(InputError, match=f"line 3: '{written}' in 'latency_ms'.*--decimal"):
        read(content)
    assert read(content, decimal="point")[0].values["latency_ms"][1] == point
    assert read(content, decimal="comma")[0].values["latency_ms"][1] == comma


@pytest.mark.parametrize(("written", "dmy", "mdy"), [("01/02/2030", 2, 1), ("01/02/30", 2, 1)])
def test_an_ambiguous_date_is_never_guessed(read, written, dmy, mdy):
    content = f"user_id,arm,ts,error,latency_ms\n1,canary,{written},0,5\n"
    with pytest.raises(InputError, match=f"line 2: '{written}' in 'ts'.*--dates"):
        read(content)
    for order, month in (("dmy", dmy), ("mdy", mdy)):
        assert datetime.fromtimestamp(read(content, dates=order)[0].time[0], UTC).month == month


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b,c\n1,2,3\n", "fields seen are 'a', 'b', 'c'"),
        (CSV.replace("latency_ms", "ms"), r"'latency_ms' \(metrics.latency_ms.field\).*'ms'"),
        (JSONL.replace("user_id", "uid"), r"'user_id' \(events.user\).*'uid'"),
        (CSV.replace("note", "error"), 'columns 4 and 6 could both be "error"'),
        (json.dumps(RECORDS)[:-9], "line 1: this is not valid JSON"),
        (json.dumps({"total": RECORDS[0]}, indent=2), "no line holds an event"),
        (zipped(("a.csv", CSV), ("b.csv", CSV)), "holds 2 files"),
        (zipped(("[Content_Types].xml", "")), "workbook"),
        (b"PAR1 and no more", "Parquet"),
    ],
    ids=range(10),
)
def test_a_file_that_cannot_be_used_says_why(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, "log.json" if content[:1] == "[" else "log")


@pytest.mark.parametrize("block", [30, 1 << 22])
@pytest.mark.parametrize(
    ("content", "kept", "broken"),
    [
        (CSV.replace("12.25", "12,25"), [2, 4], {"not_csv": 1}),
        (CSV + "Total,,,1,1247.875,\n", [2, 3, 4], {"not_csv": 1}),
        (CSV + "9,canary,2030-0", [2, 3, 4], {"not_csv": 1}),
        (CSV.replace(",b\n", ',"b\n'), [2], {"not_csv": 2}),
        (CSV.replace(",b\n", ',"b\n').replace(",c\n", ',"c"\n'), [2], {"not_csv": 2}),
        (CSV.replace(",a\n", ',"a\n\na"\n'), [2, 5, 6], {}),
        (JSONL.replace("\n", "\n[1]\n", 1) + '{"user_id": "\udcc3', [1, 3, 4], {"not_json": 2}),
    ],
    ids=["long", "totals", "torn", "open quote", "stray quote", "long note", "json"],
)
def test_every_line_is_kept_or_counted(read, monkeypatch, block, content, kept, broken):
    monkeypatch.setattr(opening, "BLOCK_CHARACTERS", block)
    events, log = read(content.encode(errors="surrogateescape"))
    assert sorted(events.position[events.rejection == 0]) == kept
    assert len(events) == len(kept) + sum(broken.values())
    assert log.broken == broken
    assert len(log.warnings) == len(broken)


def test_a_spreadsheets_day_numbers_are_not_taken_for_seconds(read):
    content = "user_id,arm,ts,error,latency_ms\n1,canary,47484.5,0,5\n"
    with pytest.raises(InputError, match="--dates days"):
        read(content)
    assert (
        read(content, dates="days")[0].time[0] == datetime(2030, 1, 1, 12, tzinfo=UTC).timestamp()
    )
    assert read(content, dates="seconds")[0].time[0] == 47484.5


def test_the_first_unreadable_value_is_shown(read):
    (warning,) = read(CSV.replace("25,", "25 ms,"))[1].warnings
    assert "line 3: '12.25 ms' is the first value of 'latency_ms'" in warning


def test_nested_fields_in_json_and_parquet(read):
    contract = Contract.parse("""
        name = "nested"
        events.user = "who.id"
        metrics.ms = { field = "http.time.ms", kind = "mean", better = "lower", limit = 9 }
    """)
    nested = [{"who": {"id": n}, "arm": "canary", "http": {"time": {"ms": n}}} for n in (1, 2)]
    mixed = [nested[0], {"who.id": "2", "arm": "canary", "http": {"time.ms": "2"}}]
    mapped = pa.Table.from_pylist(nested).set_column(
        0, "who", pa.array([[("id", "1")], [("id", "2")]], pa.map_(pa.string(), pa.string()))
    )
    contents = (
        "\n".join(map(json.dumps, mixed)),
        parquet(pa.Table.from_pylist(nested)),
        parquet(mapped),
    )
    found = [read(content, "log", contract)[0] for content in contents]
    assert [events.values["ms"].tolist() for events in found] == [[1, 2]] * 3
    assert len({tuple(events.user) for events in found}) == 1
    assert not any(events.rejection.any() for events in found)


def test_json_may_lack_a_field_whose_absence_has_a_meaning(read):
    contract = Contract.parse("""
        name = "sparse"
        metrics.unsafe = { kind = "rate", better = "lower", max_events = 0, missing = 0 }
    """)
    assert "no event has 'unsafe'" in read(JSONL, contract=contract)[1].warnings[0]
    with pytest.raises(InputError, match="lacks"):
        read(CSV, contract=contract)


def test_a_name_is_only_a_name(read, tmp_path):
    (tmp_path / "other.csv").write_text(CSV)
    for name in ("*.csv", "it's'); --.csv", "[o]ther.csv"):
        assert len(read(CSV.replace("é8", "9"), name)[0]) == 3
    with pytest.raises(InputError, match="count twice"):
        read_paths([tmp_path / "other.csv", tmp_path / "." / "other.csv"])


def test_a_pipe(read, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[gzip.compress(CSV.encode())])
    writer.start()
    assert essence(read_paths([pipe])[0]) == essence(read(CSV)[0])
    writer.join()


@pytest.mark.parametrize("most_merged", [2, 5, 64])
@pytest.mark.parametrize(
    "order", ["ties", "shuffled", "nearly sorted", "sorted", "reversed", "none"]
)
def test_files_are_merged_stably_beyond_memory(tmp_path, monkeypatch, order, most_merged):
    monkeypatch.setattr(parquet_reader, "BATCH_ROWS", 150)
    monkeypatch.setattr(sorting, "HELD_BYTES", 100_000)
    monkeypatch.setattr(sorting, "SORTED_BYTES", 20_000)
    monkeypatch.setattr(sorting, "PAGE_BYTES", 5_000)
    monkeypatch.setattr(sorting, "MAX_MERGED", most_merged)
    rows, random = 2_000, np.random.default_rng(0)
    rising = np.tile(np.arange(rows) // 3, (2, 1)).astype(float)
    times = {
        "ties": random.choice([1, 2, 3, np.nan], rising.shape),
        "shuffled": random.permuted(rising, axis=1),
        "nearly sorted": rising + random.integers(9, size=rising.shape) * (rising % 200 < 9),
        "sorted": rising,
        "reversed": -rising,
        "none": rising * np.nan,
    }[order]
    paths = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    for number, (path, some) in enumerate(zip(paths, times, strict=True)):
        same = dict.fromkeys(["user_id", "arm", "error"], np.ones(rows))
        own = np.arange(rows) + number * rows
        ids = own.astype(str) if number else own
        pq.write_table(pa.table({"ts": some, "event_id": ids, "latency_ms": own, **same}), path)

    in_line = pd.DataFrame(times.T).ffill().bfill().to_numpy().T  # An untimed row stays in line.
    events, expected = read_paths(paths)[0], np.argsort(in_line.ravel(), kind="stable")

    assert (events.partition * rows + events.position - 1 == expected).all()
    assert (events.values["latency_ms"] == expected).all()
    assert events.id_text.to_pylist() == list(map(str, expected))


def test_sorting_holds_a_small_part_of_the_log_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(sorting, "HELD_BYTES", 1 << 20)
    monkeypatch.setattr(sorting, "SORTED_BYTES", 1 << 20)
    monkeypatch.setattr(sorting, "PAGE_BYTES", 1 << 16)
    monkeypatch.setattr(sorting, "MAX_MERGED", 8)
    reader, random = Engine(CONTRACT), np.random.default_rng(0)
    batches = (reader.read({"ts": random.random(4_000)}) for _ in range(100))
    tracemalloc.start()
    try:
        size = sum(events.nbytes for events, _ in sorting.in_time_order(batches))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < size / 5
    assert not list(tmp_path.iterdir())


def test_no_room_to_sort_is_said(read, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(InputError, match="set TMPDIR"):
        read(CSV)


@pytest.mark.parametrize("block", [480, 1 << 22])
def test_each_json_line_is_decoded_alone_whatever_its_neighbours(read, monkeypatch, block):
    monkeypatch.setattr(opening, "BLOCK_CHARACTERS", block)
    event = '{{"user_id":{},"arm":"canary","error":0,"latency_ms":{}}}'.format
    mixed = [event(1, "null"), event('"1"', 2), event(1.0, 2.5), event(1, '"3"'), event(1, "true")]
    # As many objects as lines, but two share a line and one takes two.
    joined = [event(2, 5) + event(3, 5), '{"user_id":4,"more":', "{}}"]
    for lines, broken in ((mixed, 0), (mixed + joined, 3), (mixed + joined[:1], 1)):
        events, log = read("\n".join(lines), "log.jsonl")
        events = events[events.rejection == 0]
        assert events.values["latency_ms"][1:].tolist() == [2, 2.5, 3, 1]
        assert (len(set(events.user)), log.broken.total()) == (1, broken)
