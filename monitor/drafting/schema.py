"""A JSON Schema of the contract, for editors. Its shape comes from the contract's own types."""

from typing import Any

import msgspec

from monitor.contract import Condition, Contract, Filter
from monitor.contract.values import Duration, Instant, Label, Names
from monitor.drafting.descriptions import KEYS

_LABEL = {"type": ["string", "number", "boolean"]}
_CLAUSE = {"$ref": "#/$defs/Clause"}
_NAME = {"type": "string", "minLength": 1}
# The values that a contract may spell in several ways.
_SPELLINGS: dict[type, dict[str, Any]] = {
    Duration: {
        "anyOf": [
            {"type": "string", "pattern": r"^(\d+(\.\d+)?\s*(ms|[wdhms])\s*)+$"},
            {"const": 0},
        ]
    },
    Instant: {"type": ["string", "number"]},
    Label: _LABEL,
    Names: {"anyOf": [_NAME, {"type": "array", "items": _NAME, "minItems": 1}]},
    Filter: {"anyOf": [_CLAUSE, {"type": "array", "items": _CLAUSE, "minItems": 1}]},
}


def schema() -> dict[str, Any]:
    _, parts = msgspec.json.schema_components([Contract], schema_hook=_SPELLINGS.__getitem__)
    for name, part in parts.items():
        part.pop("description", None)
        for key, entry in part["properties"].items():
            _for_toml(entry)
            if description := KEYS.get(name, {}).get(key):
                entry["description"] = description
    parts["Metric"]["required"].remove("field")  # It defaults to the metric's name.
    test = {"$ref": f"#/$defs/{Condition.__name__}"}
    parts["Clause"] = {
        "type": "object",
        "minProperties": 1,
        "additionalProperties": {
            "anyOf": [_LABEL, {"type": "array", "items": _LABEL}, test, _CLAUSE]
        },
    }
    whole = parts.pop("Contract") | {"title": "Canary monitor contract"}
    whole["required"].append("metrics")
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **whole, "$defs": parts}


def _for_toml(entry: dict[str, Any]) -> None:
    """TOML has no null, and a default is given as it would be written."""
    if {"type": "null"} in (choices := entry.get("anyOf", [])):
        choices.remove({"type": "null"})
        if len(choices) == 1:
            entry |= entry.pop("anyOf")[0]
    default = entry.pop("default", None)
    if default is not None and not isinstance(default, dict | list | tuple):
        entry["default"] = default
