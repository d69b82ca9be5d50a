"""Stories: one table's history as a generator, in which each `yield` is a sync.

    @story(on_delete="mark")
    def test_something(t):
        t.create("id int PRIMARY KEY", "(1)")
        result = yield
        assert t.rows() == [(1,)]

All the stories of a module advance together, so that one sync carries many tables. After a story
whose last sync went well, one more sync must change nothing.
"""

import re
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from itertools import count
from uuid import uuid4

import pytest

import drift
from drift.config import Output
from drift.target.formats import open_target
from drift.target.locate import related_name, target_name
from tests.support import lake
from tests.support.cluster import as_cluster

BOTH = ("delta", "iceberg")
# Stories stage their batches as a cluster does, since that is what users run. On Iceberg, these
# modules use a laptop's local checkpoints instead.
AS_ON_A_LAPTOP = ("test_drift", "test_silent_changes")
_numbers = count()
_FAILURES = (Exception, pytest.skip.Exception, pytest.fail.Exception)


@dataclass
class Script:
    steps: object
    settings: dict
    database: dict | None


# CI has no time to play more than the first story of each of these on every format.
_LONG_MODULES = {
    *("test_history", "test_true_versions", "test_cdc_and_watermarks", "test_repair", "test_erase"),
    *("test_lake_only_rows", "test_seventh_digit", "test_silent_changes", "test_values"),
    *("test_results", "test_unreported", "test_hashing", "test_findings"),
}
_stories_seen = Counter()


def story(
    *,
    delta_only=False,
    iceberg_only=False,
    lakes_only=False,
    slow_on=(),
    database=None,
    cases=None,
    **settings,
):
    """`database`, with its settings, gives the story one of its own. `cases` maps ids to arguments.

    Plain `pytest` plays a story on Iceberg. CI plays it on Delta and on PostgreSQL too, but leaves
    out the formats in `slow_on`, and both of them for the later stories of `_LONG_MODULES`.
    """

    def decorate(steps):
        names = ["delta"] if delta_only else ["iceberg"] if iceberg_only else [*BOTH]
        if not (delta_only or iceberg_only or lakes_only or "partition_by" in settings):
            names.append("postgres")
        marks = dict.fromkeys(("delta", "postgres"), pytest.mark.ci)
        marks |= dict.fromkeys(slow_on, pytest.mark.slow)
        module = steps.__module__.rpartition(".")[2]
        _stories_seen[module] += not delta_only
        if module in _LONG_MODULES and _stories_seen[module] > 1 and not delta_only:
            marks = dict.fromkeys(marks, pytest.mark.slow)
        formats = [pytest.param(name, marks=marks.get(name, ())) for name in names]

        def test(stories, fmt, case):
            if error := stories(fmt)[steps.__name__, case]:
                raise error

        test = pytest.mark.parametrize("fmt", formats)(test)
        test = pytest.mark.parametrize("case", list(cases or ["story"]))(test)
        test.scripts = {
            case: Script(lambda t, a=arguments: steps(t, *a), settings, database)
            for case, arguments in (cases or {"story": ()}).items()
        }
        test.story_name = steps.__name__
        return test

    return decorate


@dataclass
class Lake:
    spark: object
    server: object
    format: str
    path: str
    output: dict = field(default_factory=dict)

    def settings(self, tables):
        databases = {}
        for table in tables:
            entry = {"name": f"[{table.database}]", "tables": [], **table.database_settings}
            entries = databases.setdefault(table.database, entry)["tables"]
            entries.append({"name": table.sql_name, **table.settings})
        places = lake.places(self.format, self.path)
        places["output"] |= self.output
        return {
            "source": self.server.source_settings(),
            **{name: section for name, section in places.items() if section},
            "data_retrieval": {"databases": list(databases.values())},
        }


class Table:
    """A source table and its target. In SQL, `{t}` stands for the table."""

    def __init__(self, place, database, name, settings=None, database_settings=None):
        self.lake, self.database, self.name = place, database, name
        self.settings, self.database_settings = dict(settings or {}), dict(database_settings or {})
        self.format, self.server, self.spark = place.format, place.server, place.spark

    @property
    def sql_name(self):
        return f"dbo.[{self.name.replace(']', ']]')}]"

    @property
    def full_name(self):
        return f"{self.database}.dbo.{self.name}"

    @property
    def path(self):
        return target_name(self._output, (self.database, "dbo", self.name), None)

    @property
    def _output(self):
        return Output(**lake.places(self.format, self.lake.path)["output"] | self.lake.output)

    @property
    def box(self):
        return self.server.sandbox

    def sql(self, *statements):
        filled = (s.replace("{t}", self.sql_name).replace("{name}", self.name) for s in statements)
        self.server.run(self.database, *filled)

    def create(self, columns, values=None, *, tracking="change_tracking"):
        self.sql(f"CREATE TABLE {{t}} ({columns})")
        if values:
            self.sql(f"INSERT INTO {{t}} {'' if ' VALUES ' in values else 'VALUES '}{values}")
        if tracking == "change_tracking":
            self.sql("ALTER TABLE {t} ENABLE CHANGE_TRACKING")
        elif tracking == "cdc":
            self.capture()

    def capture(self, instance=None):
        name = self.name.replace("'", "''")
        self.sql(
            f"EXEC sys.sp_cdc_enable_table @source_schema = N'dbo', @source_name = N'{name}', "
            "@role_name = NULL" + (f", @capture_instance = N'{instance}'" if instance else "")
        )

    def rename(self, old, new):
        self.sql(f"EXEC sp_rename 'dbo.{{name}}.{old}', '{new}', 'COLUMN'")

    def rows(self, *columns, part=None):
        path = related_name(self.path, part) if part else self.path
        return sorted_rows(lake.read_rows(self.format, path), columns)

    def types(self, part=None):
        return lake.read_types(self.format, related_name(self.path, part) if part else self.path)

    def version(self):
        return lake.version(self.format, self.path)

    def files(self):
        return lake.data_files(self.format, self.path)

    def by_hand(self, statement):
        """Spark SQL on the target, as somebody else would run it."""
        if self.format == "postgres":
            return lake.run_in_postgres(statement, self.path)
        self.spark.sql(statement.replace("{t}", self._target()._table))

    def read_by_spark(self):
        return self._target().read()

    def _target(self):
        target = open_target(self.spark, self._output, self.path)
        target.describe()
        return target

    def queries(self):
        """What the product has asked about this table since the last `forget_queries`."""
        return [
            entry.sql
            for entry in list(self.box.query_log)[self._seen :]
            if entry.application == "lakedrift" and entry.database == self.database
        ]

    _seen = 0

    def forget_queries(self):
        self._seen = len(list(self.box.query_log))

    def reads(self):
        """The queries that sent rows of the table."""
        return [q for q in self.queries() if re.search(r"\bAS c0\b", q) and "1=0" not in q]

    def all_settings(self):
        return self.lake.settings([self])

    def run(self, command, **arguments):
        (result,) = command(self.all_settings(), spark=self.spark, **arguments).tables
        return result


def sorted_rows(rows, columns=()):
    values = [tuple(row[name] for name in columns or row) for row in rows]
    return sorted(
        values,
        key=lambda row: [
            (value is not None, value or 0) if not isinstance(value, str | bytes) else (True, value)
            for value in row
        ],
    )


def kinds(result):
    return [(event.kind, event.column) for event in result.schema_update]


def wait_end(error):
    return datetime.fromisoformat(re.search(r"fail_once_wait ends at (.*?) UTC", error)[1] + "Z")


def fine(result):
    assert result.error is None
    return result


def new_database(server, name=None, **features):
    name = name or f"db{uuid4().hex[:8]}"
    server.create_database(name, **({"change_tracking": True, "cdc": True} | features))
    return name


@pytest.fixture
def table(request, spark, sqlserver, tmp_path):
    """Makes tables in a database of their own, for a test that runs its syncs itself."""
    database = new_database(sqlserver)

    def make(fmt="delta", name="T", **settings):
        if fmt == "postgres":
            request.getfixturevalue("postgres")
        return Table(Lake(spark, sqlserver, fmt, str(tmp_path / "lake")), database, name, settings)

    yield make
    if sqlserver.box:  # Later tests share the server.
        sqlserver.box.reset_clock()


@pytest.fixture(scope="module")
def stories(request, spark, sqlserver, tmp_path_factory):
    """For a format, the outcomes of the module's selected stories, which are played once."""

    @cache
    def outcomes(fmt):
        if fmt == "postgres":
            request.getfixturevalue("postgres")
        scripts = {
            (item.function.story_name, case): item.function.scripts[case]
            for item in request.session.items
            if item.module is request.module and hasattr(item.function, "scripts")
            if item.callspec.params["fmt"] == fmt
            for case in [item.callspec.params["case"]]
        }
        path = str(tmp_path_factory.mktemp("lake"))
        output = getattr(request.module, "OUTPUT", {})
        output = {k: v for k, v in output.items() if fmt != "postgres" or k == "naming"}
        is_laptop = fmt == "iceberg" and request.path.stem in AS_ON_A_LAPTOP
        with nullcontext() if is_laptop else as_cluster():
            return play(Lake(spark, sqlserver, fmt, path, output), scripts)

    return outcomes


def play(place, scripts):
    """Each story's error, or None. An error of a shared sync goes to those that had not ended."""
    ended = {}
    try:
        for key, error in _endings(place, scripts):
            ended[key] = error
    except _FAILURES as error:
        return dict.fromkeys(scripts, error) | ended
    return ended


def _endings(place, scripts):
    """Yields each story's key, with its error or None, as the story ends."""
    shared, playing = new_database(place.server), {}
    for key, script in scripts.items():
        own = dict(script.database or {})
        name = own.pop("name", "db") + str(next(_numbers))
        database = shared if script.database is None else new_database(place.server, name)
        table = Table(place, database, f"T{next(_numbers)}", script.settings, own)
        playing[key] = table, _then_idle(script.steps(table), table), None
    while playing:
        for key, (_, steps, result) in list(playing.items()):
            try:
                steps.send(result)
            except _FAILURES as error:
                del playing[key]
                yield key, None if isinstance(error, StopIteration) else error
        if playing:
            run = drift.sync(place.settings(t for t, _, _ in playing.values()), spark=place.spark)
            results = {result.table: result for result in run.tables}
            playing = {k: (t, s, results[t.full_name]) for k, (t, s, _) in playing.items()}


def _then_idle(steps, table):
    result = None
    while True:
        try:
            steps.send(result)
        except StopIteration:
            break
        result = yield
    if result.ok:
        version = table.version()
        again = yield
        assert (again.error, again.status, again.schema_update) == (None, "unchanged", [])
        assert table.version() == version
