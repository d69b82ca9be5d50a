"""Lakes that earlier versions wrote still open, and their tables go on from where they were."""

import re
from pathlib import Path

import pytest

import drift
from drift.errors import StartError
from drift.state.ledger import Ledger
from drift.state.overview import FORMAT_VERSION
from drift.state.stores import COLUMNS, LocalStore
from tests.formats.archive import folder_in, unpack
from tests.formats.source import change, loaded_source, settings_of, tables
from tests.support.story import BOTH, kinds

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))
PAGE = Path(__file__).parents[2] / "docs/state.md"


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def archive(request):
    return request.param


@pytest.fixture
def folder(archive, tmp_path):
    unpack(archive, folder_in(tmp_path))
    return folder_in(tmp_path)


@pytest.fixture
def server():
    with loaded_source() as server:
        change(server)
        yield server


def test_this_format_version_has_an_archive():
    assert f"v{FORMAT_VERSION}.tar.xz" in [archive.name for archive in ARCHIVES]


@pytest.mark.parametrize("fmt", BOTH)
def test_the_control_table_opens_without_spark(folder, server, fmt):
    settings = settings_of(tables(server, None, fmt, folder))
    states = Ledger(LocalStore(folder / fmt / "_drift"), run_id="").states()

    assert [each.column for each in states["Stored.dbo.Pending"].pending] == ["b"]
    assert states["Stored.dbo.Migrated"].migration.columns == ("b",)
    assert len(states["Stored.dbo.Swapped"].intent.changes) == 3
    assert states["Stored.dbo.Logged"].intent.tag
    assert not drift.status(settings).ok
    assert "Stored.dbo.Migrated" in drift.report(settings).html


@pytest.mark.parametrize("fmt", ["iceberg", pytest.param("delta", marks=pytest.mark.slow)])
def test_every_table_goes_on_without_a_reload(spark, archive, folder, server, fmt):
    lake = tables(server, spark, fmt, folder)
    drift.rollback(settings_of(lake), "Migrated", spark=spark)
    assert lake["Migrated"].rows() == [(1, 10, 100), (2, 20, 200)]
    lake["Steady"].sql("DELETE FROM {t} WHERE id = 2")
    # A wait changes no digest, and holds no drift from a release that had no wait.
    for name in ("Steady", "Pending") if archive.name == "v1.tar.xz" else ("Steady",):
        lake[name].settings["fail_once_wait"] = "1d"

    def digests():
        state = Ledger(LocalStore(folder / fmt / "_drift"), run_id="").state("Stored.dbo.Steady")
        # The digests of earlier format versions are replaced at the first look.
        return state.scope, archive.name == f"v{FORMAT_VERSION}.tar.xz" and state.digest

    stored = digests()

    run = drift.sync(settings_of(lake), spark=spark)

    run.raise_for_failures()
    swapped = [(kind, name) for kind in ("renamed", "backfilled") for name in "ba"]
    assert {each.table.split(".")[2]: (each.rows_read, kinds(each)) for each in run.tables} == {
        "Steady": (1, []),
        "Pending": (1, [("incompatible", "b")]),
        "Migrated": (1, [("incompatible", "b")]),
        "Swapped": (1, [("protocol", None)] * (fmt == "delta") + swapped),
        "Logged": (0, []),
    }
    assert digests() == stored
    assert lake["Steady"].rows() == [(1, 11, 100)]
    assert lake["Pending"].rows() == lake["Migrated"].rows() == [(1, 11, "100"), (2, 20, "200")]
    assert lake["Swapped"].rows("id", "b", "a") == [(1, 11, 100), (2, 20, 200)]
    assert lake["Logged"].rows("id", "a") == [(1, 10), (1, 11), (2, 20)]


@pytest.mark.parametrize("command", [drift.sync, drift.status, drift.maintain, drift.verify])
def test_a_newer_format_is_refused_and_left_untouched(folder, server, command):
    def contents():
        files = (each for each in folder.rglob("*") if each.is_file())
        return {file: file.read_bytes() for file in files if not file.name.startswith("_lock")}

    newer = {"format_version": FORMAT_VERSION + 1, "sequence": 1000, "record": "state"}
    LocalStore(folder / "delta/_drift").append([newer | {"detail": "not JSON any more"}])
    before = contents()

    with pytest.raises(StartError, match=r"format version \d+, .* Upgrade lakedrift"):
        command(settings_of(tables(server, None, "delta", folder)))

    assert contents() == before


def test_the_page_names_every_column_and_its_queries_run(folder):
    page, store = PAGE.read_text(), LocalStore(folder / "delta/_drift")
    records = store.query(lambda name: f"SELECT DISTINCT record FROM {name}")
    for name in (*COLUMNS, *(row["record"] for row in records)):
        assert f"`{name}`" in page
    queries = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    assert queries
    for sql in queries:
        assert store.query(lambda name, sql=sql: sql.replace("main.ops.drift_control", name))
