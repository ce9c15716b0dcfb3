"""`python -m tests.benchmarks [NAME...]`: every benchmark, or those named."""

import importlib
import importlib.util
import os
import platform
import sys

NAMES = (
    "library",
    "looks",
    "replay",
    "kafka",
    "latency",
    "join",
    "formats",
    "assign",
    "calibrate",
    "compare",
    "scale",
)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As the `monitor` command does.
    present = [name for name in NAMES if importlib.util.find_spec(f"tests.benchmarks.{name}")]
    if unknown := set(sys.argv[1:]) - set(present):
        sys.exit(f"no benchmark {', '.join(sorted(unknown))}: choose from {', '.join(present)}")
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    for name in sys.argv[1:] or present:
        benchmark = importlib.import_module(f"tests.benchmarks.{name}")
        print(f"\n{name}: {benchmark.__doc__.splitlines()[0]}", flush=True)
        benchmark.main()


if __name__ == "__main__":
    main()
