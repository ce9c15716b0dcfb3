"""`python -m benchmarks [NAME...]`: every benchmark, or those named."""

import importlib
import multiprocessing
import os
import platform
import sys

NAMES = (
    "matrix",
    "library",
    "looks",
    "growth",
    "canaries",
    "replay",
    "commands",
    "text",
    "memory",
    "state",
    "kafka",
    "loads",
    "many",
    "scrape",
    "clients",
    "shards",
    "latency",
    "join",
    "formats",
    "otlp",
    "receive",
    "counters",
    "assign",
    "calibrate",
    "compare",
    "scale",
)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As the `monitor` command does.
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"no benchmark {', '.join(sorted(unknown))}: choose from {', '.join(NAMES)}")
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    failed = []
    for name in sys.argv[1:] or NAMES:
        benchmark = importlib.import_module(f"benchmarks.{name}")
        print(f"\n{name}: {benchmark.__doc__.splitlines()[0]}", flush=True)
        # A process each, so that none inherits another's memory.
        process = multiprocessing.get_context("spawn").Process(target=benchmark.main)
        process.start()
        process.join()
        failed += [name] if process.exitcode else []
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
