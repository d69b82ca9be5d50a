"""The wheel among packages that were there first, and with the oldest that it asks for."""

import subprocess
import tomllib
from pathlib import Path

import pytest

from tests.e2e.processes import ROOT, run
from tests.platforms.test_installs import check_demo

pytestmark = pytest.mark.platform

# As the repository databricks/environments lists them: the packages that are built against each
# other, and those that lakedrift asks for too. Spark is the open-source release of the same line.
RUNTIMES = {
    "15.4": (
        "numpy==1.23.5 pandas==1.5.3 pyarrow==14.0.1 pyspark==3.5.10",
        "click==8.0.4 filelock==3.13.4 pydantic==1.10.6 pyyaml==6.0 tenacity==8.2.2",
    ),
    "16.4": (
        "numpy==1.26.4 pandas==1.5.3 pyarrow==15.0.2 pyspark==3.5.10",
        "click==8.1.7 filelock==3.15.4 pydantic==2.8.2 pyyaml==6.0.1 tenacity==8.2.2",
    ),
    "17.3": (
        "numpy==2.1.3 pandas==2.2.3 pyarrow==19.0.1 pyspark==4.0.5",
        "click==8.1.7 filelock==3.18.0 pydantic==2.10.6 pyyaml==6.0.2 rich==13.9.4 tenacity==9.0.0",
    ),
}


def installed(programs):
    return set(run(programs / "pip", "list", "--format", "freeze").out.lower().split())


def check_without_spark(programs, folder):
    found = run(programs / "python", Path(__file__).with_name("probe.py"), folder, cwd=folder)
    found = found.document()
    assert found.pop("home").startswith(str(programs.parent))
    assert {"drift.api.sync", "drift.target.delta.table"} <= set(found.pop("modules"))
    left = [["compaction", "second"], ["position", "first"], ["state", "second"]]
    assert found == {"state": "second", "inspected": left, "pandas": [1, 2]}

    assert "--tables" in run(programs / "drift", "sync", "--help").out
    refused = run(programs / "drift", "approve")
    assert (refused.code, "Missing argument" in refused.err) == (2, True)


@pytest.mark.parametrize(("kept", "others"), RUNTIMES.values(), ids=list(RUNTIMES))
def test_the_install_leaves_a_runtime_whole(virtualenv, wheel, tmp_path, kept, others):
    programs = virtualenv("pip", *kept.split(), *others.split())

    # With pip, as a cluster installs its libraries.
    subprocess.run([programs / "pip", "install", "-q", "--no-compile", wheel], check=True)

    assert set(kept.split()) - installed(programs) == set()
    check_without_spark(programs, tmp_path)


@pytest.mark.jvm
def test_the_lower_bounds_are_enough(virtualenv, wheel, tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    oldest = [each.replace(">=", "==") for each in project["dependencies"]]
    # That pyarrow was built for NumPy 1, and does not say so.
    programs = virtualenv(f"{wheel}[spark]", *oldest, "numpy<2", "pandas<3", "pymssql")

    check_without_spark(programs, tmp_path)
    check_demo(programs, "delta", tmp_path)
