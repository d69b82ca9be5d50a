"""Great Expectations suites, inline or from a file, checked before Spark starts."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import PlainSerializer, PlainValidator, ValidationInfo

from drift.config.document import decode
from drift.config.section import nearest

Expectation = dict[str, Any]  # its type and its kwargs


def great_expectations() -> Any:
    """Imported only when it is used, since that takes seconds."""
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    try:
        import great_expectations
    except ImportError:
        raise ValueError('this needs the extra: pip install "lakedrift[quality]".') from None
    return great_expectations


def build(expectation: Expectation) -> Any:
    offered = vars(great_expectations().expectations)
    known = {
        each.expectation_type: each
        for each in offered.values()
        if isinstance(getattr(each, "expectation_type", None), str) and each.expectation_type
    }
    name = expectation["type"]
    if name not in known:
        near = "".join(f" Did you mean {each}?" for each in nearest(name, known))
        raise ValueError(f"{name} is no expectation.{near}")
    try:
        return known[name](**expectation["kwargs"])
    except Exception as error:
        raise ValueError(f"{name}: {' '.join(str(error).split())}") from None


def _load(given: Any, info: ValidationInfo) -> tuple[Expectation, ...]:
    if isinstance(given, str | os.PathLike):
        path = Path(getattr(info.context, "folder", ""), given)
        try:
            text = decode(path.read_bytes())
            given = json.loads(text) if path.suffix == ".json" else yaml.safe_load(text)
        except (OSError, ValueError, yaml.YAMLError) as error:
            cause = getattr(error, "strerror", None) or "it is neither JSON nor YAML"
            raise ValueError(f"cannot read the suite {path}: {cause}.") from None
    items = given.get("expectations") if isinstance(given, Mapping) else given
    if not isinstance(items, list | tuple) or not all(isinstance(i, Mapping) for i in items):
        raise ValueError("expected a suite file, or a list of items with a type and kwargs.")
    expectations = []
    for item in items:
        beside = {k: v for k, v in item.items() if k not in ("type", "kwargs", "meta", "id")}
        expectations.append(
            {"type": str(item.get("type")), "kwargs": beside | dict(item.get("kwargs") or {})}
        )
        build(expectations[-1])
    return tuple(expectations)


Expectations = Annotated[
    tuple[Expectation, ...],
    PlainValidator(_load, json_schema_input_type=str | list[dict[str, Any]]),
    PlainSerializer(list),
]
