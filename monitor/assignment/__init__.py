"""Stable assignment of users to arms. One user needs only the standard library."""

from monitor.assignment.sha256 import bucket

__all__ = ["bucket"]
