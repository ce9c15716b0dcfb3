from contextlib import closing

import pytest

from monitor.service.store.database import Store


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path)) as store:
        yield store
