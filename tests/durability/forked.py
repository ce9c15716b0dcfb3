"""A command in a process that starts at once, since its imports were done before the fork."""

import faulthandler
import multiprocessing
import os
import signal
import sys

from tests.parts.monitor import Monitor
from tests.parts.process import eventually

_HEAVY = ["monitor.cli", "monitor.service.web.server", "monitor.sources.kafka.kafka_python"]
_HEAVY += ["monitor.cluster.decider", "monitor.cluster.worker", "monitor.sources.schemas.framed"]


def _main(arguments, environment, log, most_bytes):
    import resource

    from monitor.cli import main

    output = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    for stream in (1, 2):
        os.dup2(output, stream)
    faulthandler.register(signal.SIGUSR1, 2)  # It writes every thread's stack to the log.
    if most_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["monitor", *arguments]
    main()


class Forked:
    """For a server with `arguments` and an `environment`.

    `most_bytes` limits the size of its files, as a full disk would.
    """

    child = None

    def spawn(self, most_bytes=None):
        """Start it, without waiting."""
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([*_HEAVY, __name__])
        settings = [*map(str, self.arguments)], self.environment, self.folder / "output.log"
        self.child = context.Process(target=_main, args=(*settings, most_bytes), daemon=True)
        self.child.start()

    def start(self):
        self.spawn()
        eventually(lambda: not self.child.is_alive() or self._ready(), 60, every=0.01)
        assert self.child.is_alive(), self.log

    def exit_code(self):
        """Once it has ended by itself."""
        self.child.join(60)
        return self.child.exitcode

    def kill(self):
        if self.child:
            self.child.kill()
            self.child.join()


class ForkedMonitor(Forked, Monitor):
    pass
