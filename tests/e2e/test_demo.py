import shlex

import pytest

from tests.e2e.processes import NO_JAVA, drift

pytestmark = pytest.mark.jvm

TABLE = """\
+------------+--------+------------------+---------+
| LocationId | City   | GeocodeValidated | Active  |
| int        | string | string           | boolean |
+------------+--------+------------------+---------+
| 1          | Oslo   | 1                | true    |
| 2          | Lima   | manual           | true    |
| 3          | Pune   | 1                | true    |
| 4          | Accra  | pending          | false   |
+------------+--------+------------------+---------+
"""


@pytest.mark.ci
def test_the_demo_tells_its_story_and_its_table_is_inspected_with_no_jvm(tmp_path):
    ended = drift("demo", "--path", "my demo", cwd=tmp_path)

    print(ended.out)
    assert (ended.code, ended.err) == (0, "")
    ended.assert_quiet()
    openings = [line.split()[0] for line in ended.out.splitlines() if line]
    assert [word for word in openings if word in ("OK", "FAILED")] == ["OK", "OK", "FAILED", "OK"]
    assert TABLE in ended.out
    assert [path.name for path in tmp_path.iterdir()] == ["my demo"]

    suggested = shlex.split(ended.out.rpartition("Next: drift ")[2])
    inspected = drift(*suggested, cwd=tmp_path, env=NO_JAVA)

    assert (inspected.code, inspected.err) == (0, "")
    assert "retyped GeocodeValidated from boolean to string" in inspected.out
    assert "| 4          | Accra  | pending          | false   |" in inspected.out


@pytest.mark.slow
def test_the_iceberg_demo_prints_one_json_document(tmp_path):
    ended = drift("demo", "--format", "iceberg", "--path", tmp_path, "--json")

    print(ended.err)
    story = ended.document()
    ended.assert_quiet()
    assert [run["ok"] for run in story["runs"]] == [True, True, False, True]
    assert [row["GeocodeValidated"] for row in story["rows"]] == ["1", "manual", "1", "pending"]

    found = drift("inspect", "Location", "-c", tmp_path / "settings.yaml", "--json", env=NO_JAVA)

    assert (found.document()["format"], len(found.document()["rows"])) == ("iceberg", 4)
