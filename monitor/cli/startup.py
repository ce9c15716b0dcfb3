"""Spares a command the start-up that it has no use for."""

import atexit
import ctypes
import gc
import os
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # As in glibc's malloc.h.


class _NoPandas:
    """Arrow imports pandas wherever it is installed, only to ask whether a list is a Series."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("no command uses pandas", name=name)


def start_light(*, lasting: bool) -> None:
    """Does nothing where the process is not the command's own, and has loaded NumPy already."""
    if "numpy" in sys.modules:
        return
    # Our arrays are small, and idle BLAS threads would spin on the cores that do the work.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.meta_path.insert(0, _NoPandas)
    # Imports and decoding make many objects and no garbage, and an ending process needs no tidying.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    _reuse_memory(most_kept=(64 if lasting else 256) << 20)


def _reuse_memory(most_kept: int) -> None:
    """NumPy and Arrow share one heap, which keeps what they free: a fresh page costs a fault."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, most_kept)
