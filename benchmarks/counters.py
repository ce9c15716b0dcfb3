"""`init` and `replay` of an hour of counters in a real Prometheus, in the command's CPU-seconds."""

import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.workload import command_seconds, row
from studies.counters.service import Harm, Service, scraped
from tests.parts.prometheus import Prometheus

PODS, SECONDS = (2, 20, 200), 3600


def main() -> None:
    row("", "samples", "init", "replay")
    for pods in PODS:
        with tempfile.TemporaryDirectory() as folder:
            server, contract = Prometheus(Path(folder), []), Path(folder, "shop.toml")
            store = scraped(Service(pods // 2), Harm(), SECONDS, np.random.default_rng(0))
            server.fill(lines := list(store.lines("shop", time.time() - 30)))
            with server:
                source = ("--prometheus", server.url)
                init = ("init", "--select", '{job="shop"}', "-o", contract)
                spent = [
                    command_seconds("-m", "monitor", *words, *source, codes=(0, 3))
                    for words in (init, ("replay", contract))
                ]
        row(f"{pods} pods", f"{len(lines):,}", *(f"{seconds:.2f} s" for seconds in spent))
