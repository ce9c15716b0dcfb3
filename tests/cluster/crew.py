"""A decider and its workers, each in a process of its own."""

import os
import re
import signal
import time
import uuid
from contextlib import ExitStack, closing, suppress

from monitor.cluster.group import Group, Inbox
from monitor.cluster.messages import Assignment, Replies
from monitor.sources.source import Position, Unavailable
from tests.durability.forked import Forked, ForkedMonitor
from tests.parts.loopback import answers
from tests.parts.process import Server, eventually

PATIENCE = 120  # Seconds, for whatever must happen in the end.


class Worker(Forked, Server):
    def __init__(self, folder, options, environment):
        super().__init__(folder)
        self.arguments = ["work", *options, "--listen", self.address]
        self.environment = environment

    def signal(self, number):
        os.kill(self.child.pid, number)

    def end(self):
        self.signal(signal.SIGTERM)
        return self.exit_code()

    def partitions(self):
        """Those that its log says it holds."""
        held = set()
        for taken, gone in re.findall(
            r"Took up partition (\d+)|Let go of partition (\d+)", self.log
        ):
            held = held | {int(taken)} if taken else held - {int(gone)}
        return held

    def _ready(self):
        return answers(f"{self.url}/healthz")


def _latest(group, topic, kind):
    """The parcels of the last five minutes, or as many as can be read."""
    found, position = [], Position(since=time.time() - 300)
    with closing(Inbox(group, topic, kind, 0.1, 0, position)) as inbox, suppress(Unavailable):
        while not inbox.at_end:
            found += [parcel for _, parcel in inbox.read()]
    return found


class Crew:
    """`with` starts the decider, and at its end kills all. No process may have logged a bug."""

    def __init__(self, broker, folder, topic, contracts, *options, environment=None, sources=None):
        self.group, self.workers = f"group-{uuid.uuid4().hex[:8]}", []
        self._folder, self._cleanup, self._broker = folder, ExitStack(), broker
        sources, topics = sources or {}, [topic, *(sources or {}).values()]
        own, self._of_workers = (
            broker.admit(role, self.group, topics) for role in ("decider", "worker")
        )
        environment = (environment or {}) | own
        secure = "MONITOR_KAFKA_CA_FILE" in environment
        self._kafka = ["--kafka", broker.secure_address if secure else broker.servers]
        places = ["--topic", topic, *(f"--source={name}={at}" for name, at in sources.items())]
        self.log = ["--kafka", broker.servers, *places]  # For other commands, which need no secret.
        options = [*self._kafka, *places, "--workers", self.group, *options]
        options += [] if "--mark-every" in options else ["--mark-every", "0.2s"]
        self.decider = ForkedMonitor(folder / "decider", contracts, options, environment)
        self._hired = []

    def hire(self, *options, checkpoint_every="0.2s", session_timeout="2s"):
        options = [*self._kafka, "--group", self.group, *options]
        options += ["--checkpoint-every", checkpoint_every, "--session-timeout", session_timeout]
        folder = self._folder / f"worker-{len(self._hired)}"
        environment = self.decider.environment | self._of_workers
        worker = self._cleanup.enter_context(Worker(folder, options, environment))
        self._hired.append(worker)
        self.workers.append(worker)
        return worker

    def settle(self, partitions):
        """Wait until each worker holds its part of the partitions, and give those."""

        def is_even():
            held = [worker.partitions() for worker in self.workers]
            whole = sorted(part for each in held for part in each) == list(range(partitions))
            return whole and max(map(len, held)) - min(map(len, held)) <= 1 and held

        return eventually(is_even, PATIENCE)

    def until(self, name, check):
        """The first report that passes."""

        def passes():
            report = self.decider.report(name)
            assert check(report), (report["reasons"], report["source"], report["events"])
            return report

        return eventually(passes, PATIENCE)

    def caught_up(self, *names):
        """The first report on all that has been produced, of the last of these experiments."""
        now = time.time()
        for name in names:
            found = self.until(name, lambda report: (report["source"]["caught_up_at"] or 0) > now)
        return found

    def __enter__(self):
        self._cleanup.enter_context(self.decider)
        return self

    def describe(self):
        """What each process has logged, where its threads are, and what was last said."""
        living = [each for each in (self.decider, *self.workers) if each.child.is_alive()]
        for each in living:
            os.kill(each.child.pid, signal.SIGUSR1)
        time.sleep(1)
        for each in (self.decider, *self.workers):
            yield f"== {each.folder.name}, exit code {each.child.exitcode}\n{each.log[-30_000:]}"
        group = Group(self._broker.servers, self.group, {})
        for assignment in _latest(group, group.marks, Assignment)[-1:]:
            for ask in assignment.asks:
                marks = [(mark.number, mark.since, mark.cut) for mark in ask.marks]
                yield f"== Asked of {ask.key} ({ask.contract_text.splitlines()[0]}): {marks}"
        replies = _latest(group, group.summaries, Replies)
        last = {(each.key, each.partition): each for one in replies for each in one.answers}
        for (key, part), each in sorted(last.items()):
            yield f"Answer of {key} in {part} to {each.mark}: {each.place}"
        yield f"Errors: {[each for one in replies[-5:] for each in one.errors]}"

    def __exit__(self, _, error, __):
        with self._cleanup:
            if isinstance(error, AssertionError):
                print(*self.describe(), sep="\n", flush=True)
        for each in (self.decider, *self._hired):
            assert "Traceback" not in each.log, each.log
