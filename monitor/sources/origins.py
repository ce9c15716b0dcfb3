"""Which topic or file each source of a contract is read from."""

from collections.abc import Mapping
from pathlib import Path

from monitor.contract import Contract
from monitor.errors import InputError
from monitor.sources.follow import followed_file
from monitor.sources.joined import joining
from monitor.sources.kafka import check_topic, kafka_topic
from monitor.sources.source import Origin

_TURN_SECONDS = 0.01  # Joined topics take turns, so an idle one must not keep a busy one waiting.


def files(exposures: Path, sources: Mapping[str, Path]) -> Origin:
    origins = {None: followed_file(exposures)} | {
        name: followed_file(path) for name, path in sources.items()
    }

    def find(contract: Contract, source: str | None) -> Origin:
        if source not in origins:
            raise InputError(
                f"{contract.name} also reads {source}: give `monitor run` --source {source}=FILE"
            )
        return origins[source]

    return joining(origins[None], find)


def topics(
    servers: str, exposures: str, sources: Mapping[str, str], environment: Mapping[str, str]
) -> Origin:
    """A topic in `sources` replaces the one that a contract names."""
    for name, topic in sources.items():
        check_topic(f"--source {name}", topic)

    def find(contract: Contract, source: str | None) -> Origin:
        topic = sources.get(source, contract.sources[source].topic) if source else exposures
        if topic is None:
            raise InputError(
                f'{contract.name} also reads {source}: write topic = "..." in [sources.{source}],'
                f" or give `monitor run` --source {source}=TOPIC"
            )
        check_topic(f"{contract.name}: sources.{source}.topic", topic)
        return kafka_topic(servers, topic, environment, wait_seconds=_TURN_SECONDS)

    return joining(kafka_topic(servers, exposures, environment), find)
