"""Commands in processes of their own, as a user starts them."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
DRIFT = Path(sys.executable).with_name("drift")
# A JVM that lives for a minute is quicker without its optimising compiler.
SHORT_LIVED = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC"
NO_JAVA = {"JAVA_HOME": "/no/such/java"}


@dataclass(frozen=True)
class Ended:
    code: int
    out: str
    err: str
    left_running: list[str]

    def document(self, code=0):
        """Standard output, which must be one JSON document and nothing else."""
        assert self.code == code, self.out + self.err
        return json.loads(self.out)

    def assert_quiet(self):
        for noise in ("\tat ", "Traceback", "WARN", "Warning", "SLF4J", "log4j", "[Stage"):
            assert noise not in self.out + self.err, self.out + self.err


@contextmanager
def started(*command, env=None, **options):
    """The process and all that it starts end with the block."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "PYSPARK_"))}
    with subprocess.Popen(
        list(map(str, command)),
        env=inherited | {name: str(value) for name, value in (env or {}).items()},
        text=True,
        start_new_session=True,
        **options,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def run(*command, answer="", env=None, cwd=None):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with started(*command, env=env, cwd=cwd, **pipes) as process:
        out, err = process.communicate(answer, timeout=900)
        return Ended(process.returncode, out, err, still_running(process))


def still_running(process):
    """The command lines in the session of a process from `started`, as Linux lists them."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.getsid(int(folder.name)) == process.pid:
                found.append((folder / "cmdline").read_text().replace("\0", " "))
    return list(filter(None, found))  # One that has ended, and is not yet reaped, has none.


def drift(*arguments, **options):
    ended = run(DRIFT, *arguments, **options)
    assert ended.left_running == []
    return ended


def submit(*arguments, zone="UTC", options=(), env=None):
    java = ("--driver-java-options", f"-Duser.timezone={zone} {SHORT_LIVED}")
    env = {"DRIFT_PYTHON": sys.executable, "TZ": zone} | (env or {})
    ended = run(ROOT / "spark-submit.sh", *java, *options, "--", *arguments, env=env)
    assert ended.left_running == []
    return ended


def settings_for(server, databases, output, **retrieval):
    return {
        "source": server.source_settings(),
        "output": output,
        "data_retrieval": {
            **retrieval,
            "databases": [{"name": name, "tables": ["*.*"]} for name in databases],
        },
    }


def saved(settings, path):
    path.write_text(yaml.safe_dump(settings))
    return path
