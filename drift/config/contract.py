"""A table's contract: what may change, and what becomes of data that breaks it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import PlainValidator

from drift.config.model import Model, load_model
from drift.config.section import offer

PARTS = ("tables", "columns", "data_type")
MODES = ("evolve", "freeze", "discard_row", "discard_value")
LAYERS: dict[str | None, dict[str, str]] = {
    None: {},
    "bronze": dict.fromkeys(PARTS, "evolve"),
    "silver": {"tables": "freeze", "columns": "evolve", "data_type": "freeze"},
    "gold": dict.fromkeys(PARTS, "freeze"),
}


@dataclass(frozen=True)
class Contract:
    tables: str = "evolve"
    columns: str = "evolve"
    data_type: str = "evolve"

    @property
    def discards(self) -> bool:
        return any(getattr(self, part).startswith("discard") for part in PARTS)


@dataclass(frozen=True)
class Child:
    """The settings of one child table."""

    schema_contract: dict[str, str]
    model: Model | None


def _modes(given: Any) -> dict[str, str]:
    modes = given if isinstance(given, Mapping) else dict.fromkeys(PARTS, given)
    for part, mode in modes.items():
        if part not in PARTS:
            raise ValueError(f"{part} is no part of a contract. {offer(str(part), PARTS)}")
        if str(mode).strip().lower() not in MODES:
            raise ValueError(f"{mode} is not valid. {offer(str(mode), MODES)}")
    return {part: str(mode).strip().lower() for part, mode in modes.items()}


def _children(given: Any) -> dict[str, Child]:
    if not isinstance(given, Mapping):
        raise ValueError("expected lines such as doc__items: {schema_contract: freeze}.")
    children, keys = {}, ("schema_contract", "model")
    for name, child in given.items():
        child = child or {}
        if not isinstance(child, Mapping):
            raise ValueError(f"{name}: expected schema_contract or model under it.")
        if unknown := [key for key in child if key not in keys]:
            raise ValueError(f"{name}: {unknown[0]} is unknown. {offer(str(unknown[0]), keys)}")
        model = load_model(child["model"]) if child.get("model") else None
        children[str(name).lower()] = Child(_modes(child.get("schema_contract") or {}), model)
    return children


Modes = Annotated[
    dict[str, str], PlainValidator(_modes, json_schema_input_type=str | dict[str, str])
]
Children = Annotated[
    dict[str, Child], PlainValidator(_children, json_schema_input_type=dict[str, Any])
]
