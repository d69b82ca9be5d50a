"""Loads that take hours: key ranges are staged in the lake, so that a kill loses only the last."""

import logging
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from drift.engine.extract import Extract
from drift.engine.sql import quote
from drift.errors import TableError
from drift.run.feed import Feed
from drift.run.pipeline import Pipeline
from drift.source.sqlserver.failures import SchemaMoved
from drift.source.sqlserver.ranges import is_composite, predicates
from drift.state.model import Load
from drift.target.locate import digest, related_name
from drift.target.protocol import SOURCE_PROPERTY

log = logging.getLogger("drift")
ROUNDS = 16
# A release that cannot read such bounds then takes the load for outdated, and starts it anew.
_COMPOSITE = "_k"


class StagedLoad:
    def __init__(self, pipeline: Pipeline, feed: Feed) -> None:
        self._pipeline, self._feed = pipeline, feed
        self._shape = feed.source.shape(feed.reader.columns(None))
        self.was_resumed = False

    def is_called_for(self) -> bool:
        source, limit = self._feed.source, self._pipeline.settings.stage_above_rows
        is_possible = source.selection.is_key_indexed and not self._pipeline.run.dry_run
        is_begun = self._pipeline.state.load is not None
        return is_possible and (is_begun or (source.entry.size > limit and source.count() > limit))

    def read(self) -> Extract:
        """All rows. The feed's position becomes the one from before the first of them was read."""
        pipeline, feed, shape = self._pipeline, self._feed, self._shape
        load = self._resumable() or self._begin()
        feed.now = load.position
        staging, ranges = pipeline.run.target(load.target), predicates(load.bounds)
        # Numbered, so that no name calls for column mapping.
        stored = [
            f"CAST({quote(column.name)} AS {staging.stored_type(column.type)}) AS c{i}"
            for i, column in enumerate(shape.columns)
        ]
        rounds = [ranges[i : i + load.width] for i in range(0, len(ranges), load.width)] or [[]]
        exists = staging.describe() is not None
        todo = [i for i in range(len(rounds)) if not (exists and staging.has_commit(_tag(load, i)))]
        self.was_resumed = len(todo) < len(rounds)
        started = time.monotonic()
        for done, i in enumerate(todo, 1):
            extract = feed.source.read_ranges(rounds[i])
            if extract.shape != shape:
                raise SchemaMoved("A column changed its type during the load, which starts anew.")
            rows = extract.rows.selectExpr(*stored)
            if exists:
                staging.append(rows, tag=_tag(load, i))
            else:
                properties = {SOURCE_PROPERTY: _owner(pipeline)}
                staging.create(rows, properties=properties, partition_by=(), tag=_tag(load, i))
            exists = True
            left = timedelta(
                seconds=round((time.monotonic() - started) / done * (len(todo) - done))
            )
            self._tell_pace(load, len(rounds) - len(todo) + done, len(rounds), left)
        rows = staging.read().selectExpr(
            *(f"CAST(c{i} AS {c.type}) AS {quote(c.name)}" for i, c in enumerate(shape.columns))
        )
        return feed.overridden(Extract(rows, shape, rows.count(), "complete"))

    @property
    def _digest(self) -> str:
        feed = self._feed
        text = repr((self._shape, feed.scope, feed.reader.name, feed.server, self._width))
        return digest(text)

    @property
    def _width(self) -> int:
        return self._feed.source.widest

    def _resumable(self) -> Load | None:
        load, now = self._pipeline.state.load, self._feed.now
        if not load or not load.target.removesuffix(_COMPOSITE).endswith(self._digest):
            return None
        return None if load.position and now and self._feed.reader.gap(load.position, now) else load

    def _begin(self) -> Load:
        pipeline = self._pipeline
        discard_staging(pipeline)
        bounds = tuple(self._feed.source.bounds(ROUNDS * self._width))
        name = f"staging_{self._digest}{_COMPOSITE * any(map(is_composite, bounds))}"
        load = Load(
            id=uuid4().hex,
            target=related_name(pipeline.state.target, name),
            started=datetime.now(UTC),
            position=self._feed.now,
            bounds=bounds,
            width=self._width,
        )
        pipeline.record(replace(pipeline.state, load=load))
        # What a load with no record left there would otherwise be published along.
        _discard(pipeline, load.target)
        pipeline.run.ledger.flush()
        return load

    def _tell_pace(self, load: Load, done: int, rounds: int, left: timedelta) -> None:
        result, retention = self._pipeline.result, self._feed.reader.retention
        log.info("  %s: %d of %d parts staged; about %s to go", result.table, done, rounds, left)
        warning = (
            f"at this pace the load outlasts the source's retention of {retention}, and would "
            "have to start again: raise the retention or max_connections now"
        )
        is_late = retention and datetime.now(UTC) + left - load.started > retention
        if is_late and warning not in result.caveats:
            log.warning("  %s: %s", result.table, warning)
            result.caveats.append(warning)


def discard_staging(pipeline: Pipeline) -> None:
    if (load := pipeline.state.load) and not pipeline.run.dry_run:
        _discard(pipeline, load.target)
        pipeline.record(replace(pipeline.state, load=None))


def _discard(pipeline: Pipeline, name: str) -> None:
    staging = pipeline.run.target(name)
    found = staging.describe()
    if found and found.properties.get(SOURCE_PROPERTY) != _owner(pipeline):
        raise TableError(f"{name}, where this load is staged, is another table's. Move it.")
    if found:
        staging.discard()


def _owner(pipeline: Pipeline) -> str:
    return f"staging of {pipeline.result.table}"


def _tag(load: Load, number: int) -> str:
    return f"{load.id}-{number:04d}"
