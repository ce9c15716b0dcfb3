"""Saved logs: CSV, JSON Lines and Parquet, compressed or not, of any size and in any order."""

from monitor.sources.files.log import Log, Progress
from monitor.sources.files.spelling import Dialect

__all__ = ["Dialect", "Log", "Progress"]
