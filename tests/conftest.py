"""The real servers, and the order of tests. Outside CI, a test skips if its server is lacking."""

import gc
import os
import sys
from collections.abc import Generator, Iterator

import pytest

from tests.parts.kafka import Broker
from tests.parts.process import MissingPart

# Each group runs in one of pytest's processes, which starts its broker or browser once.
_WITH_WORKERS = ("cluster", "durability", "rollout", "deploy")
_SLOWEST_FIRST = ("workers", "kafka", "simulations", "browser", "analysis", "examples", "service")
# These folders and files simulate whole rollouts. `make test-long` runs them, and so does CI.
_LONG = (
    "tests/analysis/test_calibrate.py",
    "tests/analysis/test_plan.py",
    "tests/cli/test_demo.py",
    "tests/cluster/test_late_events.py",
    "tests/cluster/test_repartition.py",
    "tests/cluster/test_workers.py",
    "tests/durability/test_short_forms.py",
    "tests/examples/",
    "tests/loop/",
    "tests/rollout/test_same_everywhere.py",
    "tests/rollout/test_would_decide.py",
    "tests/simulations/",
)


def pytest_configure() -> None:
    """The tests start some hundred processes. None should compile the package, or spin in BLAS."""
    sys.dont_write_bytecode = False
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    gc.set_threshold(100_000)  # As the command does.


def pytest_collection_finish() -> None:
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Keep each file in one process, and begin with the slow ones so that all end together."""
    groups = {}
    for item in items:
        if item.nodeid.startswith(_LONG):
            item.add_marker(pytest.mark.long)
        fixtures = getattr(item, "fixturenames", ())
        if "broker" in fixtures:
            groups[item.path] = "workers" if item.path.parent.name in _WITH_WORKERS else "kafka"
        elif "browser" in fixtures:
            groups[item.path] = "browser"
    for item in items:
        item.add_marker(
            pytest.mark.xdist_group(groups.get(item.path, item.nodeid.partition("::")[0]))
        )
    ranks = {name: rank for rank, name in enumerate(_SLOWEST_FIRST)}
    items.sort(key=lambda item: ranks.get(groups.get(item.path, item.path.parent.name), len(ranks)))


@pytest.hookimpl(wrapper=True, specname="pytest_runtest_setup")
def pytest_skip_setup_without_part() -> Generator[None, None, None]:
    yield from _skip_without_part()


@pytest.hookimpl(wrapper=True, specname="pytest_runtest_call")
def pytest_skip_call_without_part() -> Generator[None, None, None]:
    yield from _skip_without_part()


def _skip_without_part() -> Generator[None, None, None]:
    try:
        yield
    except MissingPart as missing:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(missing))


@pytest.fixture(scope="session")
def broker(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    """One broker for the whole session: give each test a topic of its own."""
    with Broker(tmp_path_factory.mktemp("broker")) as server:
        yield server
