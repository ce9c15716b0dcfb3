"""The seam between the service and whoever counts its runs in other processes."""

import threading
from typing import Protocol

from monitor.contract import Contract
from monitor.runtime.watch import Watch
from monitor.store.run import Sharding


class Delegate(Protocol):
    """Stands in for all of a service's feeds. Its thread starts once the stored runs are loaded."""

    thread: threading.Thread
    heartbeat: float

    def check(self, contract: Contract) -> None:
        """Raises `InputError` for a contract that it cannot count."""

    def sharding(self) -> Sharding:
        """For a new run."""

    def join(self, watch: Watch) -> None: ...

    def leave(self, watch: Watch) -> None: ...

    def end(self) -> None: ...
