"""Apicurio Registry, in memory, through its implementation of Confluent's API."""

from pathlib import Path

from tests.parts.install import program, registry_jar
from tests.parts.process import Server


class SchemaRegistry(Server):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.api = f"{self.url}/apis/ccompat/v6"
        self._command = [program("java"), "-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        self._command += ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={self.port}"]
        self._command += ["-jar", str(registry_jar())]

    def start(self) -> None:
        self.launch(self._command, ready=lambda: "Listening on" in self.log)
