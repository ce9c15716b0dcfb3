"""Ten times the users, events, routes, hosts or canaries: CPU time, and the memory of the state.

Each rollout lasts an hour and has 40 looks. Ten times the users send ten times the events.
"""

import time

import numpy as np
import pyarrow as pa

from benchmarks.state import arrays_of, bytes_in_memory
from benchmarks.workload import CANARIES, row, several
from monitor import Contract, Experiment

FIELDS = 'events.route = "route"\nevents.host = "pod"'
USUAL = {"users": 20_000, "events": 200_000, "routes": 20, "hosts": 42, "canaries": 2}
LOOKS, SECONDS, TARGET = 40, 3600, 10


def roll_out(users: int, events: int, routes: int, hosts: int, canaries: int) -> np.ndarray:
    experiment, spent = Experiment(Contract.parse(several(canaries) + FIELDS)), 0.0
    random, labels = np.random.default_rng(0), pa.array(["control", *CANARIES])
    names = pa.array(
        [f"/{chr(97 + n // 26 % 26)}{chr(97 + n % 26)}" for n in range(max(routes, hosts))]
    )
    for numbers in np.array_split(np.arange(events), LOOKS):
        user = random.integers(users, size=len(numbers))
        arm = user % 2 * (1 + user // 2 % canaries)
        pod = (1 + canaries) * random.integers(hosts // (1 + canaries), size=len(user)) + arm
        batch = {
            "event_id": numbers,
            "ts": 1.9e9 + numbers * SECONDS / events,
            "user_id": user,
            "arm": labels.take(arm),
            "route": names.take(random.integers(routes, size=len(user))),
            "pod": names.take(pod),
            "error": random.random(len(user)) < 0.02,
            "latency_ms": random.lognormal(5, 0.5, len(user)),
        }
        start = time.process_time()
        experiment.ingest(batch)
        report = experiment.look()
        spent += time.process_time() - start
    assert (
        report.events.control + sum(each.events.canary for each in report.canaries.values())
        == events
    )
    assert len(report.slices) == 3 * routes
    return np.array([spent, sum(map(bytes_in_memory, arrays_of(experiment)))])


def main() -> None:
    roll_out(**USUAL)  # So that imports and caches do not count.
    usual = roll_out(**USUAL)
    print(", ".join(f"{count:,} {name}" for name, count in USUAL.items()))
    row("", "CPU", "memory")
    row("As above", f"{usual[0]:.2f} s", f"{usual[1] / 1e6:.0f} MB")
    for more in (("users", "events"), ("events",), ("routes",), ("hosts",), ("canaries",)):
        ratios = roll_out(**USUAL | {name: 10 * USUAL[name] for name in more}) / usual
        row(f"  ten times the {more[0]}", *(f"{ratio:.1f}x" for ratio in ratios))
    print(f"The target is at most about {TARGET}x.")
