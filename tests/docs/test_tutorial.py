"""The tutorial's commands, and the output that it shows."""

import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.ci
@pytest.mark.jvm
def test_the_tutorial_prints_what_it_shows(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    page = (ROOT / "docs/tutorial.md").read_text().replace("14333", str(port))
    server, *steps = re.findall(r"^```sh\n(.*?)^```", page, re.S | re.M)
    shown = "".join(re.findall(r"^```text\n(.*?)^```", page, re.S | re.M)).splitlines()
    how = {"cwd": ROOT, "text": True, "stdout": subprocess.PIPE}
    with subprocess.Popen(["bash", "-c", f"exec {server}"], **how) as first:
        try:
            assert first.stdout.readline().startswith("Listening")
            env = os.environ | {"TMPDIR": str(tmp_path)}
            printed = subprocess.run(["bash", "-c", "".join(steps)], env=env, timeout=600, **how)
        finally:
            first.terminate()
    lines = iter(printed.stdout.splitlines())
    for line in shown:
        pattern = ".*".join(map(re.escape, line.split("…")))
        assert any(re.fullmatch(pattern, each) for each in lines), f"{line}\n{printed.stdout}"
    assert re.search(r"3\s.*drone", printed.stdout)
