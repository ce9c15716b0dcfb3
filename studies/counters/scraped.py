"""Requests as a Prometheus would have scraped them, kept in memory."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from monitor.arrays import Floats
from monitor.contract import Contract
from monitor.decide.report import Report
from monitor.engine import Engine
from monitor.sources.prometheus.saved import as_events
from monitor.sources.prometheus.server import Labels, Series
from monitor.sources.prometheus.source import CounterLog
from monitor.sources.source import Position

EDGES = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)  # The clients' default.
REQUESTS, SECONDS = "http_requests_total", "http_request_duration_seconds"


class Scraped:
    """Each pod is scraped at a phase of its own. A series exists from its first request."""

    def __init__(
        self, start: float, seconds: float, interval: float = 15, edges: Sequence[float] = EDGES
    ) -> None:
        self.start, self.interval, self.edges, self.time = start, interval, edges, start
        self._scrapes = int(seconds / interval) + 3
        self._phases: dict[str, float] = {}
        self._counts: dict[tuple[str, str, str, str], Floats] = {}
        self._latencies: dict[tuple[str, str, str], Floats] = {}  # The sum, and each bucket.

    def serve(
        self,
        version: str,
        pod: str,
        route: str,
        times: Floats,
        statuses: Floats,
        seconds: Floats,
    ) -> None:
        phase = self._phases.setdefault(pod, len(self._phases) * 0.618 % 1 * self.interval)
        scrapes = np.ceil((times - self.start - phase) / self.interval).astype(np.intp).clip(0)
        key, size = (version, pod, route), self._scrapes
        for status in set(statuses.tolist()):
            counts = self._counts.setdefault((*key, f"{status:.0f}"), np.zeros(size))
            counts += np.bincount(scrapes[statuses == status], minlength=size)
        if key not in self._latencies:
            self._latencies[key] = np.zeros((len(self.edges) + 2, size))
        np.add.at(self._latencies[key][0], scrapes, seconds)
        np.add.at(self._latencies[key], (1 + np.searchsorted(self.edges, seconds), scrapes), 1.0)

    def now(self) -> float:
        return self.time

    def names(self, selector: str, start: float, end: float) -> list[str]:
        return [REQUESTS, *(f"{SECONDS}_{part}" for part in ("bucket", "count", "sum"))]

    def label_names(self, selector: str, start: float, end: float) -> list[str]:
        return ["pod", "route", "version", *["code"] * (REQUESTS in selector)]

    def samples(self, selector: str, start: float, end: float) -> list[Series]:
        name, found = selector.split('"')[1], []
        wanted = selector.split("`")[1] if "`" in selector else ".*"
        scrapes = {}
        for pod, phase in self._phases.items():
            times = self.start + phase + self.interval * np.arange(self._scrapes)
            within = slice(*times.searchsorted([start, end], "right"))
            scrapes[pod] = times[within].round(3), within
        for labels, rises, born in self._series(name, wanted):
            times, within = scrapes[labels[-3][1]]
            values = rises[: within.stop].cumsum()[within]
            if len(samples := np.array([times, values]).T[max(born - within.start, 0) :]):
                found.append(Series(labels, samples))
        return found

    def lines(self, job: str, ended: float) -> Iterator[str]:
        """All samples in the OpenMetrics format, moved in time so that they end at `ended`."""
        for name in self.names("", 0, 0):
            for labels, samples in self.samples(f'"{name}"', 0, self.time):
                named = ",".join(f'{key}="{value}"' for key, value in [("job", job), *labels[1:]])
                for at, value in samples.tolist():
                    yield f"{name}{{{named}}} {value} {at + ended - self.time:.3f}"

    def _series(self, name: str, wanted: str) -> Iterator[tuple[Labels, Floats, int]]:
        def labels(version: str, pod: str, route: str, *more: tuple[str, str]) -> Labels:
            return ("__name__", name), *more, ("pod", pod), ("route", route), ("version", version)

        if name == REQUESTS:
            for (version, pod, route, code), counts in self._counts.items():
                yield (
                    labels(version, pod, route, ("code", code)),
                    counts,
                    int((counts > 0).argmax()),
                )
            return
        edges = enumerate([*map(str, self.edges), "+Inf"])
        buckets = [(at, edge) for at, edge in edges if re.fullmatch(wanted, edge)]
        for key, table in self._latencies.items():
            born = int((table[0] > 0).argmax())
            if name == f"{SECONDS}_bucket":
                for at, edge in buckets:
                    yield labels(*key, ("le", edge)), table[1 : at + 2].sum(axis=0), born
            else:
                yield labels(*key), table[0] if name.endswith("_sum") else table[1:].sum(0), born


class Watch:
    """An engine that reads such a store as a live run does."""

    def __init__(self, store: Scraped, contract: Contract, since: float) -> None:
        self.engine = Engine(contract, merged=True)
        self._log = CounterLog(store, contract, Position(since=since))
        self.report = self.engine.look()

    def look(self, now: float) -> Report:
        behind, news = 1, False
        while behind:
            messages, behind = self._log.read_until(now)
            if messages.values:
                self.engine.add(as_events(self.engine.contract, messages, set()))
                news = True
        if news:
            self.report = self.engine.look()
        return self.report
