"""Checked events in time order, however many there are. Ties keep their order; no time is last."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from monitor.errors import InputError
from monitor.events.batch import Events

BATCH_ROWS = 1 << 16
MEMORY_BYTES = 512 << 20  # Past this, DuckDB sorts on disk.


def in_time_order(batches: Iterable[Events]) -> Iterator[tuple[Events, float]]:
    """Set all of `batches` aside on disk, then yield them sorted, each with the fraction done."""
    try:
        with tempfile.TemporaryDirectory(prefix="monitor-") as folder:
            spool = Path(folder, "events.arrow")
            shape, total, ordered = _spool(batches, spool)
            if shape is None:
                return
            done = 0
            with pa.OSFile(str(spool)) as file, pa.ipc.open_stream(file) as stored:
                for batch in stored if ordered else _sort(stored, folder):
                    done += len(batch)
                    yield _from_arrow(batch, shape), done / total
    except OSError as error:
        raise _no_room(error) from None


def _spool(batches: Iterable[Events], path: Path) -> tuple[Events | None, int, bool]:
    """Write the events. Give an empty batch like them, their number, and if they were in order."""
    shape, writer, total, ordered, latest = None, None, 0, True, -np.inf
    with pa.OSFile(str(path), "wb") as file:
        for events in filter(len, batches):
            batch = _to_arrow(events, np.arange(total, total + len(events)))
            if writer is None:
                shape, writer = events[:0], pa.ipc.new_stream(file, batch.schema)
            writer.write_batch(batch)
            times = np.append(latest, np.where(np.isnan(events.time), np.inf, events.time))
            ordered, latest = ordered and bool((times[1:] >= times[:-1]).all()), times[-1]
            total += len(events)
        if writer is not None:
            writer.close()
    return shape, total, ordered


def _sort(stored: pa.RecordBatchReader, folder: str) -> Iterator[pa.RecordBatch]:
    import duckdb  # Slow to import, and most logs are in order.

    settings: dict[str, Any] = {
        "memory_limit": f"{MEMORY_BYTES}B",
        "threads": 2,  # Each needs memory of its own.
        "temp_directory": str(Path(folder, "sort")),
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
    }
    try:
        with duckdb.connect(config=settings) as database:
            database.execute("SET enable_progress_bar = false")
            database.register("events", stored)
            query = database.sql("SELECT * FROM events ORDER BY sort_time, sort_row")
            yield from query.to_arrow_reader(BATCH_ROWS)
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise _no_room(error) from None
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None


def _no_room(error: Exception) -> InputError:
    return InputError(
        f"could not sort the log in {tempfile.gettempdir()} ({error}): set TMPDIR to a folder with"
        " more room"
    )


def _to_arrow(events: Events, rows: Any) -> pa.RecordBatch:
    """Columns are numbered, so that no name from a contract reaches SQL."""
    columns: list[Any] = []
    _each_column(events, columns.append)
    numbered = {
        f"c{number}": column if isinstance(column, np.ndarray) else column.cast(pa.string())
        for number, column in enumerate(columns)
        if column is not events.time
    }
    return pa.record_batch(numbered | {"sort_time": events.time, "sort_row": rows})


def _from_arrow(batch: pa.RecordBatch, shape: Events) -> Events:
    stored = iter(batch.columns)

    def restored(like: Any) -> Any:
        column = batch["sort_time"] if like is shape.time else next(stored)
        return column.to_numpy(zero_copy_only=False) if isinstance(like, np.ndarray) else column

    return _each_column(shape, restored)


def _each_column(events: Events, change: Callable[[Any], Any]) -> Events:
    def changed(part: Any) -> Any:
        if isinstance(part, dict):
            return {name: change(column) for name, column in part.items()}
        return None if part is None else change(part)

    return replace(events, **{f.name: changed(getattr(events, f.name)) for f in fields(events)})
