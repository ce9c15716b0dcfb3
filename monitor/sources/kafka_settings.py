"""How to reach Kafka: the addresses from a flag, TLS and SASL from the environment."""

import re
import ssl
from collections.abc import Mapping
from typing import Any

from monitor.errors import InputError
from monitor.sources.secrets import read_secret

_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_SSL", "SASL_PLAINTEXT")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_SERVER = re.compile(r"(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::(\d{1,5}))?")


def client_settings(servers: str, environment: Mapping[str, str]) -> dict[str, Any]:
    """Arguments for kafka-python's clients. They may hold a password: never log them."""
    addresses = [address.strip() for address in servers.split(",")]
    for address in addresses:
        if not (found := _SERVER.fullmatch(address)) or int(found[1] or 0) > 65535:
            # Not quoted: what is refused here may be a URL with a password in it.
            raise InputError("--kafka takes HOST:PORT, or several of them with commas between")

    username = read_secret("MONITOR_KAFKA_USERNAME", environment)
    password = read_secret("MONITOR_KAFKA_PASSWORD", environment)
    certified = any(environment.get(f"MONITOR_KAFKA_{kind}_FILE") for kind in ("CA", "CERT"))
    implied = "SASL_SSL" if username or password else "SSL" if certified else "PLAINTEXT"
    protocol = _choice("MONITOR_KAFKA_SECURITY_PROTOCOL", environment, implied, _PROTOCOLS)

    settings: dict[str, Any] = {"bootstrap_servers": addresses, "security_protocol": protocol}
    if protocol.endswith("SSL"):
        settings["ssl_context"] = _tls(environment)
    if protocol.startswith("SASL"):
        if not username or not password:
            raise InputError(f"{protocol} needs MONITOR_KAFKA_USERNAME and MONITOR_KAFKA_PASSWORD")
        mechanism = _choice("MONITOR_KAFKA_SASL_MECHANISM", environment, "PLAIN", _MECHANISMS)
        settings["sasl_mechanism"] = mechanism
        settings |= {"sasl_plain_username": username, "sasl_plain_password": password}
    return settings


def _choice(name: str, environment: Mapping[str, str], default: str, known: tuple[str, ...]) -> str:
    chosen = (environment.get(name) or default).upper()
    if chosen not in known:
        raise InputError(f"{name} must be one of {', '.join(known)}")
    return chosen


def _tls(environment: Mapping[str, str]) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(
            cafile=environment.get("MONITOR_KAFKA_CA_FILE") or None
        )
    except OSError as error:
        raise InputError(f"MONITOR_KAFKA_CA_FILE: {error.strerror}") from None
    if certificate := environment.get("MONITOR_KAFKA_CERT_FILE"):
        # An empty password, where there is none, keeps OpenSSL from asking at the terminal.
        password = read_secret("MONITOR_KAFKA_KEY_PASSWORD", environment) or ""
        try:
            key = environment.get("MONITOR_KAFKA_KEY_FILE") or None
            context.load_cert_chain(certificate, key, password)
        except OSError as error:
            raise InputError(
                f"MONITOR_KAFKA_CERT_FILE, its key or the key's password: {error.strerror}"
            ) from None
    return context
