import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
USE = """
import sys
sys.path += sys.argv[1:]
from monitor.client import Client, client, kafka_sink
print(client.__file__)
"""


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


@pytest.fixture
def site(tmp_path):
    """The client's wheel and what it requires, and nothing else."""
    (built,) = WheelBuilder(str(ROOT / "client")).build(directory=tmp_path, versions=["standard"])
    with zipfile.ZipFile(built) as wheel:
        wheel.extractall(site := tmp_path / "site")
    for line in project(ROOT / "client")["dependencies"]:
        required = distribution(Requirement(line).name)
        for top in {file.parts[0] for file in required.files} - {".."}:
            (site / top).symlink_to(required.locate_file(top))
    return site


def source_of_client(*path):
    return Path(
        subprocess.check_output([sys.executable, "-IS", "-c", USE, *path], text=True).strip()
    )


def test_it_works_alone_and_is_small(site):
    (site / "monitor" / "client" / "__pycache__").mkdir(parents=True)  # Left by an uninstall.

    assert source_of_client(site).is_relative_to(site / "canary_monitor_client")
    files = [file for top in site.iterdir() for file in top.resolve().rglob("*")]
    assert 1e6 < sum(file.stat().st_size for file in files) < 20e6


def test_it_shares_no_file_with_the_whole_package_and_gives_way_to_it(site):
    assert source_of_client(site, ROOT) == ROOT / "monitor/client/client.py"
    (site / "monitor").symlink_to(ROOT / "monitor")  # It would fail if the wheel had that folder.
    assert source_of_client(site) == site / "monitor/client/client.py"


def test_its_version_and_requirements_are_the_projects():
    client, whole = project(ROOT / "client"), project(ROOT)

    assert client["version"] == whole["version"]
    # The monitor may need an upper bound that the client does not.
    lowest = [{each.split(",")[0] for each in some["dependencies"]} for some in (client, whole)]
    assert lowest[0] <= lowest[1]
