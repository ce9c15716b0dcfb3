"""Where the deployment files are, and running the tools that check them."""

import os
import subprocess
from pathlib import Path

import yaml

from tests.parts.deploy_tools import tool

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def documents(path: Path) -> list[dict]:
    return list(yaml.safe_load_all(path.read_text()))


def run(name: str, *words: object, stdin: str = "", **environment: str) -> str:
    command = [tool(name), *map(str, words)]
    done = subprocess.run(
        command, input=stdin, capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
