"""For applications: assign users in process, follow the published share, send outcomes."""

from monitor.client.client import Client
from monitor.client.published import Arm

__all__ = ["Arm", "Client"]
