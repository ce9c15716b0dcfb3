"""`monitor run`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.remote import DEFAULT_ADDRESS, read_contract, read_token, seconds
from monitor.errors import InputError

if TYPE_CHECKING:
    from monitor.sources.source import Origin


def _duration(about: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="TIME", help=about)
    return option


def run(
    contracts: Annotated[list[Path], typer.Argument(metavar="CONTRACT", help="TOML files.")],
    state: Annotated[Path, typer.Option(metavar="DIR", help="Where checkpoints are kept.")],
    kafka: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Brokers.")] = None,
    topic: Annotated[str | None, typer.Option(metavar="NAME", help="The topic to read.")] = None,
    follow: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A JSON Lines file, instead of Kafka.")
    ] = None,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to serve.")
    ] = DEFAULT_ADDRESS,
    stale_after: Annotated[str, _duration("Older data does not advance or promote.")] = "5m",
    max_lag: Annotated[str, _duration("Nor does a run that is further behind.")] = "10s",
    checkpoint_every: Annotated[str, _duration("How often the state is stored.")] = "5s",
    history: Annotated[str, _duration("How far before its start a started run reads.")] = "1h",
) -> None:
    """Watch a topic or a growing file, and serve the verdicts.

    Serves /metrics, reports, gates and the published share. Secrets come from the environment:
    MONITOR_TOKEN, MONITOR_WEBHOOK_URL, MONITOR_KAFKA_USERNAME and MONITOR_KAFKA_PASSWORD.

    \b
    Example:
      monitor run checkout.toml --kafka localhost:9092 --topic requests --state state
    """
    import gc
    import logging
    import signal
    import threading
    from contextlib import closing

    # First of all, so that a signal during the start also ends in a checkpoint and exit code 0.
    ending = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # From another thread: the interrupted one may be holding the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=ending.set).start())

    from monitor.runtime.request import check_url
    from monitor.runtime.service import Service
    from monitor.runtime.status import Timing
    from monitor.sources.secrets import read_secret
    from monitor.store.database import Store
    from monitor.web.server import listen_on, serve

    timing = Timing(
        stale_after=seconds("--stale-after", stale_after, least=1),
        max_lag=seconds("--max-lag", max_lag, least=1),
        checkpoint_every=seconds("--checkpoint-every", checkpoint_every),
        history=seconds("--history", history),
    )
    origin, token = _origin(kafka, topic, follow), read_token()
    texts = [read_contract(path)[1] for path in contracts]
    webhook_url = read_secret("MONITOR_WEBHOOK_URL", os.environ)
    webhook_url = webhook_url and check_url("MONITOR_WEBHOOK_URL", webhook_url)

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log = logging.getLogger("monitor")
    log.setLevel(logging.INFO)
    logging.getLogger("kafka").propagate = False  # The source says what is wrong, and says it once.
    # The Kafka client makes several objects a message, none of them in a cycle.
    gc.freeze()
    gc.set_threshold(100_000)

    with closing(Store(state)) as store, listen_on(listen) as listener:
        service = Service(store, origin, texts, timing, webhook_url)
        log.info("Reading %s, and serving on %s:%d", origin.name, *listener.getsockname()[:2])
        if not token:
            log.info("MONITOR_TOKEN is not set, so nothing can be changed over HTTP")
        serve(service, listener, token, ending)


def _origin(kafka: str | None, topic: str | None, follow: Path | None) -> "Origin":
    if follow and not kafka and not topic:
        from monitor.sources.follow import followed_file

        return followed_file(follow)
    if kafka and topic and not follow:
        from monitor.sources.kafka import kafka_topic

        return kafka_topic(kafka, topic, os.environ)
    raise InputError("give either --kafka HOST:PORT with --topic NAME, or --follow FILE")
