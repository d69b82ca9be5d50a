"""Matching a batch's columns to the target's, less the new ones that the contract keeps out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from drift.config import TableSettings
from drift.config.contract import Contract
from drift.modes.base import WriteMode
from drift.rows.discards import Offence, enforce, without_columns
from drift.schema.columns import Field, Shape
from drift.schema.contracts import rule_on_columns
from drift.schema.events import Drift
from drift.schema.matches import Matching, match_columns
from drift.spark.extract import Extract
from drift.spark.sql import quote
from drift.state.model import TableState
from drift.target.protocol import Format


@dataclass(frozen=True)
class Admitted:
    extract: Extract  # without the columns that are kept out
    matching: Matching
    withheld: dict[Drift, str]  # those columns, each with the contract's mode


def admit(
    extract: Extract,
    fields: tuple[Field, ...],
    state: TableState,
    contract: Contract,
    mode: WriteMode,
    *,
    others: Sequence[TableState] | None,
    target: Format,
    rehashed: Sequence[str] = (),
    is_replayed: bool = False,
) -> Admitted:
    """`others` are the other databases of a combined target, and None for any other target."""
    shapes = (other.shape for other in others or () if other.shape)
    in_use = {name.lower() for shape in shapes for name in shape.names}
    policy = _rename_policy(mode, is_combined=others is not None)
    if is_replayed:  # A column that it lacks has come since, and is not gone.
        policy = policy.model_copy(update={"drop_extra_columns": False})

    def match(shape: Shape) -> Matching:
        return match_columns(
            shape,
            synced=state.shape,
            retired=state.retired,
            fields=fields,
            policy=policy,
            in_use=None if others is None else in_use,
            joins=target.spelling.joins,
        )

    matching = match(extract.shape)
    ruling = rule_on_columns(
        matching,
        shape=extract.shape,
        synced=None if is_replayed else state.shape,
        columns=contract.columns,
        data_type=contract.data_type,
        approved=state.approved,
        rehashed=rehashed,
    )
    if ruling.withheld:
        offences = [
            Offence(d.column, has_value, d.contract or "", how, "a new column")
            for d, how in ruling.withheld.items()
            for has_value in [f"{quote(d.column)} IS NOT NULL"]
        ]
        extract = enforce(extract, offences, table=target.name)
        extract = without_columns(extract, [drift.column for drift in ruling.withheld])
        matching = match(extract.shape)
    refused = (*ruling.refused, *matching.refused)
    return Admitted(extract, replace(matching, refused=refused), ruling.withheld)


def _rename_policy(mode: WriteMode, *, is_combined: bool) -> TableSettings:
    settings = mode.settings
    if is_combined:  # A renamed column stays, with what only the lake has.
        is_dropping = settings.drop_extra_columns and not mode.follows_renames
        return settings.model_copy(update={"drop_extra_columns": is_dropping})
    if settings.on_rename == "add_column" and mode.follows_renames:
        return settings.model_copy(update={"on_rename": "follow"})
    return settings
