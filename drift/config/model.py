"""A Pydantic model as columns and checks. What cannot be translated is refused, never skipped."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from pkgutil import resolve_name
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from uuid import UUID

import annotated_types
from pydantic import AwareDatetime, BaseModel, NaiveDatetime, PlainValidator
from pydantic.fields import FieldInfo

Constant = bool | int | float | Decimal | str | date | datetime
ANY_TIMESTAMP, ANY_DECIMAL = "timestamp?", "decimal?"  # the batch's own kind serves

_TYPES: dict[Any, str] = {
    bool: "boolean",
    int: "bigint",
    float: "double",
    Decimal: ANY_DECIMAL,
    str: "string",
    UUID: "string",
    bytes: "binary",
    date: "date",
    datetime: ANY_TIMESTAMP,
    NaiveDatetime: "timestamp_ntz",
    AwareDatetime: "timestamp",
}
_RULES = ("gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern")
_DIGITS = ("max_digits", "decimal_places")
_EXTRA = {"allow": "evolve", "forbid": "freeze", "ignore": "discard_value"}
_UUID = "^[0-9A-Fa-f]{8}(-?[0-9A-Fa-f]{4}){3}-?[0-9A-Fa-f]{12}$"
_ALTERING = ("to_lower", "to_upper", "strip_whitespace", "min_length", "max_length")


@dataclass(frozen=True)
class ModelField:
    name: str
    type: str
    nullable: bool
    rules: tuple[tuple[str, Any], ...]  # such as ("ge", 0) or ("one_of", ("a", "b"))
    default: Constant | None = None  # for a batch that lacks the column


@dataclass(frozen=True)
class Model:
    name: str
    fields: tuple[ModelField, ...]
    other_columns: str  # the contract for columns, by the model's `extra`


def load_model(given: Any) -> Model:
    if isinstance(given, Model):
        return given
    if isinstance(given, str):
        try:
            given = resolve_name(given.strip())
        except Exception as error:
            raise ValueError(
                f"cannot import {given}: {error}. Write package.module:Class, and install the "
                "package or put its folder on PYTHONPATH."
            ) from None
    if not (isinstance(given, type) and issubclass(given, BaseModel)):
        raise ValueError("expected a Pydantic model, or its name as package.module:Class.")
    extra = given.model_config.get("extra") or "ignore"
    return Model(given.__name__, tuple(_fields(given, (), nullable=False)), _EXTRA[extra])


def _fields(
    model: type[BaseModel], path: tuple[str, ...], *, nullable: bool
) -> Iterator[ModelField]:
    found = model.__pydantic_decorators__
    code = [*found.field_validators, *found.model_validators, *found.validators]
    code += [*found.root_validators, *found.computed_fields]
    code += [f"str_{each}" for each in _ALTERING if model.model_config.get(f"str_{each}")]
    code += ["model_post_init"] if "model_post_init" in vars(model) else []
    if code or len(path) > 10:
        raise _refusal(f"{model.__name__}.{code[0]}" if code else f"the recursive {model.__name__}")
    for name, info in model.model_fields.items():
        where, here = f"{model.__name__}.{name}", (*path, info.alias or name)
        kind, extras, is_optional = _unwrap(info.annotation)
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            yield from _fields(kind, here, nullable=nullable or is_optional)
            continue
        rules = dict(_rules([*info.metadata, *extras], where))
        if get_origin(kind) is Literal or (isinstance(kind, type) and issubclass(kind, Enum)):
            members = [_plain(member) for member in get_args(kind) or kind]
            is_optional |= None in members
            rules["one_of"] = tuple(member for member in members if member is not None)
            kinds = set(map(type, rules["one_of"]))
            kind = kinds.pop() if len(kinds) == 1 else kind
        if kind not in _TYPES:
            raise _refusal(f"the type of {where} (a list's items take a model under children)")
        if kind is UUID:
            rules["pattern"] = _UUID
        type_ = _TYPES[kind]
        digits, places = (rules.pop(rule, None) for rule in _DIGITS)
        if places is not None and places <= (digits or 38) <= 38:
            type_ = f"decimal({digits or 38},{places})"
        elif digits is not None:
            raise _refusal(f"max_digits of {where}, which needs decimal_places and at most 38,")
        default = _plain(info.default)
        default = default if isinstance(default, Constant) else None
        yield ModelField(
            "__".join(here), type_, nullable or is_optional, (*rules.items(),), default
        )


def _unwrap(annotation: Any) -> tuple[Any, list[Any], bool]:
    """The type itself, what is annotated on it, and whether it may be None."""
    arguments = get_args(annotation)
    if get_origin(annotation) is Annotated:
        kind, extras, is_optional = _unwrap(arguments[0])
        return kind, [*extras, *arguments[1:]], is_optional
    others = [each for each in arguments if each is not NoneType]
    if get_origin(annotation) in (Union, UnionType) and len(others) == 1:
        kind, extras, _ = _unwrap(others[0])
        return kind, extras, True
    return annotation, [], False


def _rules(extras: Iterable[Any], where: str) -> Iterator[tuple[str, Any]]:
    for extra in extras:
        if isinstance(extra, FieldInfo):
            yield from _rules(extra.metadata, where)
        elif isinstance(extra, annotated_types.GroupedMetadata):
            yield from _rules(extra, where)
        elif not isinstance(extra, str | NoneType):
            names = getattr(extra, "__dataclass_fields__", None) or getattr(extra, "__dict__", ())
            given = {name: v for name in names if (v := getattr(extra, name)) is not None}
            unknown = given.keys() - {*_RULES, *_DIGITS, "strict"}
            if unknown or not names:
                function = getattr(given.get("func"), "__name__", None)
                raise _refusal(
                    f"{function or min(unknown, default=type(extra).__name__)} of {where}"
                )
            yield from ((n, getattr(v, "pattern", v)) for n, v in given.items() if n != "strict")


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, Enum) else value


def _refusal(what: str) -> ValueError:
    return ValueError(
        f"{what} cannot be translated to Spark, and would go unchecked. Use Literal, an enum, a "
        "length, a range or a pattern instead, or move the check to expectations."
    )


ModelSetting = Annotated[Model, PlainValidator(load_model, json_schema_input_type=str)]
