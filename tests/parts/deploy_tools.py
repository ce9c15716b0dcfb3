"""Get the tools that check `deploy/`: `python -m tests.parts.deploy_tools`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.parts.install import CACHE, program
from tests.parts.process import MissingPart

FOLDER = CACHE / "deploy-tools"
CONDA_PACKAGES = {"helm": "kubernetes-helm", "docker-compose": "docker-compose"}


def tool(name: str) -> str:
    return shutil.which(name, path=FOLDER / name / "bin") or program(name)


def install(name: str) -> None:
    if name in CONDA_PACKAGES:
        command = [program("micromamba"), "create", "-qy", "-p", FOLDER / name]
        subprocess.run([*command, "-c", "conda-forge", CONDA_PACKAGES[name]], check=True)
    else:
        command = [program("go"), "build", "-buildvcs=false", "-o", FOLDER / name / "bin" / name]
        subprocess.run(command, cwd=Path(__file__).with_name("expr"), check=True)


def main() -> None:
    for name in (*CONDA_PACKAGES, "argo-condition"):
        try:
            tool(name)
        except MissingPart:
            try:
                install(name)
            except (MissingPart, subprocess.CalledProcessError) as error:
                if os.environ.get("CI") == "true":
                    sys.exit(f"Could not get {name}: {error}")
                print(
                    f"Could not get {name}, so its tests will be skipped: {error}", file=sys.stderr
                )


if __name__ == "__main__":
    main()
