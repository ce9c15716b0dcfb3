"""A saved log, put through the looks that a live run would have made."""

from contextlib import closing

from monitor.contract import Contract
from monitor.decide.report import Report
from monitor.experiment import Experiment
from monitor.pacing import Pacer, looks
from monitor.sources.files import Log, Progress


def replay(contract: Contract, log: Log, progress: Progress) -> Report:
    """The report at the log's end. It says when its verdict fell."""
    experiment, pacer, stopped = Experiment(contract), Pacer(), False
    with closing(log.events(progress, "Replaying")) as batches:
        for events in batches:
            if stopped:  # A stop is final, so only the totals can still change.
                experiment.add(events)
            else:
                stopped = "stop" in [report.verdict for report in looks(experiment, pacer, events)]
    # Broken lines have no time. Counted first, a few would be a large part of the early looks.
    for reason, count in log.broken.items():
        experiment.reject(reason, count)
    experiment.saw_fields(log.fields.seen)
    return experiment.look()
