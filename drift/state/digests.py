"""Digests that are stored, and so must come out the same in every release."""

import hashlib
import json
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

from pydantic_core import to_jsonable_python


def digest_of(*values: object) -> str:
    """A field that is at its default is left out, so that adding a field changes no digest."""
    text = json.dumps(values, sort_keys=True, separators=(",", ":"), default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _plain(value: Any) -> Any:
    if not is_dataclass(value):
        return to_jsonable_python(value, bytes_mode="hex", serialize_unknown=True)
    return {
        each.name: getattr(value, each.name)
        for each in fields(value)
        if getattr(value, each.name)
        != (each.default if each.default_factory is MISSING else each.default_factory())
    }
