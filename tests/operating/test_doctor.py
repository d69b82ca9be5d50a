import json
import os
import subprocess
import sys


def test_without_java_the_doctor_still_checks_the_rest(job, endpoint, tmp_path):
    job.settings["source"]["port"] = int(endpoint.host.partition(":")[2])
    (tmp_path / "lake").write_text("in the way")

    done = subprocess.run(
        [sys.executable, "-m", "drift", "doctor", "-c", job.file(), "--json"],
        env=os.environ | {"JAVA_HOME": str(tmp_path), "DRIFT_JARS": str(tmp_path)},
        capture_output=True,
    )

    assert done.returncode == 3
    assert [(each["check"], each["status"]) for each in json.loads(done.stdout)["findings"]] == [
        ("java", "problem"),
        ("jars", "problem"),
        ("state", "problem"),
        ("output", "problem"),
        ("alerts", "ok"),
        ("network", "ok"),
        ("connection", "skipped"),
    ]
    assert endpoint.received == []
