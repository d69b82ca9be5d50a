"""A batch that has been matched to its target: the plan, and the rows to carry it out with."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame

from drift.modes.base import WriteMode
from drift.planning.steps import BatchFacts, Step, TargetAbilities, plan_steps
from drift.rows.differences import Differences
from drift.rows.keys import Key
from drift.schema.columns import named
from drift.schema.plan import Plan
from drift.source.protocol import Batch
from drift.spark.extract import Extract
from drift.state.model import Outcome, TableState
from drift.target.protocol import (
    CLUSTER_PROPERTY,
    COMMENTS_PROPERTY,
    KEY_PROPERTY,
    Assessment,
    Description,
    Proposal,
    Traits,
)


@dataclass(frozen=True)
class Prepared:
    mode: WriteMode
    batch: Batch  # for an existing table, in the plan's types, like `fill`
    found: Description | None
    plan: Plan
    key: Key
    read_stored: Callable[[], DataFrame]  # A routine batch never calls it.
    backfill: tuple[str, ...] = ()  # columns that stay wrong until `fill` is written
    fill: Extract | None = None
    is_filled: bool = True  # whether the batch or the fill has the values of `backfill`
    withheld: tuple[str, ...] = ()
    rows_dropped: int = 0  # that the source has deleted, and that a migration leaves out
    filled: tuple[str, ...] = ()  # columns that `stored` has values for, and the target has not
    is_rewritten: bool = False  # `stored` is not what the plan's changes make of the target
    nullable: tuple[str, ...] = ()  # another tool's columns, which are to lose any NOT NULL
    former_key: tuple[str, ...] | None = None
    differences: Differences | None = None

    @property
    def stored(self) -> DataFrame:
        """The target's rows after the plan's changes."""
        return self.read_stored()

    @property
    def proposal(self) -> Proposal:
        batch, shape = self.batch, self.batch.extract.shape
        return Proposal(
            self.plan.changes,
            merges=self.mode.merges and bool(self.key.names),
            partition_by=batch.partition_by,
            shape=shape,
            forms=batch.forms,
            unique_key=self.mode.unique_key(shape),
        )

    def compared(self, *, may_skip: bool = False, takes_any: bool = False) -> Prepared:
        """With `may_skip`, a batch that needs no comparison gets none."""
        extract = self.batch.extract
        is_routine = may_skip and self.found and extract.count and not self.plan.changes
        if is_routine and (unchecked := self.mode.unchecked(self.batch, self.key, takes_any)):
            return self.writing(unchecked)
        if self.found and (extract.count or extract.is_complete or extract.parents is not None):
            return self.writing(self.mode.differences(self.batch, self.stored, self.key))
        return self

    def writing(self, differences: Differences) -> Prepared:
        return replace(self, differences=differences if differences.counts else None)

    def _arranged(self) -> dict[str, str]:
        fields, batch, arranged = self.plan.fields, self.batch, dict[str, object]()
        columns = [field.name for name in batch.cluster_by if (field := named(fields, name))]
        if columns or (self.found and CLUSTER_PROPERTY in self.found.properties):
            arranged[CLUSTER_PROPERTY] = columns
        if batch.comments is not None:
            names = ((n, n and named(fields, n)) for n in sorted(batch.comments))
            arranged[COMMENTS_PROPERTY] = {
                field.name if field else "": batch.comments[n]
                for n, field in names
                if field or not n
            }
        return {name: json.dumps(value, ensure_ascii=False) for name, value in arranged.items()}

    def steps(
        self,
        state: TableState,
        traits: Traits,
        assessment: Assessment,
        outcome: Outcome,
        properties: Mapping[str, str],
    ) -> list[Step]:
        plan, mode, extract = self.plan, self.mode, self.batch.extract
        # After the loss of a control table, only this property tells by which key the rows go.
        is_rekeyed = self.former_key is not None
        last = {KEY_PROPERTY: properties[KEY_PROPERTY]} if is_rekeyed else {}
        facts = BatchFacts(
            plan,
            extract.shape,
            mode.name,
            outcome,
            {name: value for name, value in properties.items() if name not in last},
            is_complete=extract.is_complete,
            replaces_all=mode.replaces_all(extract.shape) and self.differences is not None,
            withheld=self.withheld,
            backfill=self.backfill if self.batch.progress and mode.can_backfill else (),
            unsettled=self.batch.unsettled,
            fill_rows=self.fill.count if self.fill else None,
            is_empty=self.is_filled and not self.fill,
            filled=self.filled,
            former_key=self.former_key,
            arranged=self._arranged(),
            last_properties=last,
        )
        abilities = TargetAbilities(
            self.found.properties if self.found else None,
            can_alter=assessment.is_in_place and not self.is_rewritten,
            upgrades_to_alter=assessment.upgrades_to_alter,
            upgrades_to_write=assessment.upgrades_to_write,
            advice=traits.advice_after_migration,
            first_properties=assessment.first_properties,
        )
        return plan_steps(state, facts, abilities)
