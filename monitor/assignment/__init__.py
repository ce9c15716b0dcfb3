"""Stable assignment of users to arms. The `sha256` scheme needs only the standard library."""

from monitor.assignment.sha256 import bucket
from monitor.assignment.splitter import CANARY, CONTROL, OUTSIDE, Splitter

__all__ = ["CANARY", "CONTROL", "OUTSIDE", "Splitter", "bucket"]
