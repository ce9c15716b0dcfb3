"""Prometheus and Alertmanager. Their settings are written as JSON, which is YAML too."""

import json
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import httpx

from tests.parts.install import DEBIAN, program
from tests.parts.loopback import LOOPBACK, answers
from tests.parts.process import Server


class Prometheus(Server):
    """Scrapes `targets` (HOST:PORT) twice a second, or `every` so long, as the job `monitor`."""

    def __init__(
        self,
        folder: Path,
        targets: Sequence[str],
        rule_files: Sequence[Path] = (),
        alertmanager: str | None = None,
        every: str = "500ms",
    ) -> None:
        super().__init__(folder)
        settings: dict[str, Any] = {
            "global": {"scrape_interval": every, "evaluation_interval": "500ms"},
            "scrape_configs": [{"job_name": "monitor", "static_configs": [{"targets": targets}]}],
            "rule_files": [str(path) for path in rule_files],
        }
        if alertmanager:
            target = {"static_configs": [{"targets": [alertmanager]}]}
            settings["alerting"] = {"alertmanagers": [target]}
        (folder / "prometheus.yml").write_text(json.dumps(settings))

    def fill(self, lines: Iterable[str]) -> None:
        """Before its start, give it a past: samples in the OpenMetrics format."""
        (past := self.folder / "past.txt").write_text("\n".join([*lines, "# EOF\n"]))
        words = ["tsdb", "create-blocks-from", "openmetrics", past, self.folder / "data"]
        subprocess.run([program("promtool"), *words], check=True, capture_output=True)

    def start(self) -> None:
        command = [
            program("prometheus"),
            f"--config.file={self.folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={self.folder / 'data'}",
            f"--web.listen-address={self.address}",
        ]
        self.launch(command, ready=lambda: answers(f"{self.url}/-/ready"))

    def query(self, expression: str) -> list[dict[str, Any]]:
        """The instant vector: a list of `{"metric": labels, "value": [time, text]}`."""
        answer = httpx.get(f"{self.url}/api/v1/query", params={"query": expression}, **LOOPBACK)
        return answer.raise_for_status().json()["data"]["result"]


class Alertmanager(Server):
    """One node, with no cluster listener."""

    def __init__(self, folder: Path, settings: Mapping[str, Any]) -> None:
        super().__init__(folder)
        (folder / "alertmanager.yml").write_text(json.dumps(settings))

    def start(self) -> None:
        command = [
            program("prometheus-alertmanager", "alertmanager"),
            f"--config.file={self.folder / 'alertmanager.yml'}",
            f"--storage.path={self.folder / 'data'}",
            f"--web.listen-address={self.address}",
            "--cluster.listen-address=",
        ]
        unpacked = Path(command[0]).is_relative_to(DEBIAN)
        self.launch(
            command,
            ready=lambda: answers(f"{self.url}/-/ready"),
            directory=DEBIAN if unpacked else None,
        )
