"""Fixtures for the real servers. A test skips where its server is lacking, except in CI."""

import os
from collections.abc import Generator, Iterator

import pytest

from tests.parts.kafka import Broker
from tests.parts.process import MissingPart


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
