"""Runs a drift command, and writes where its time went. Usage: profiled.py FILE COMMAND...

Wall time goes to the step that Python is in; tables that run side by side share each moment.
Processor time is the JVM's by kind of thread, where there is a /proc to tell it.
"""

import gc
import json
import os
import re
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import FrameType

# The innermost of these in a stack names the step.
_STEPS = {
    "drift/engine/session.py": "start",
    "drift/state/": "control table",
    "drift/source/": "source",
    "drift/batch/": "compare",
    "drift/target/": "target",
}
_THREADS = {
    "compiling": "C[12] Compiler",
    "collecting": "GC Thread|G1 |VM Thread",
    "tasks": "Executor task",
}


def _step(frame: FrameType | None) -> str:
    while frame:
        for place, step in _STEPS.items():
            if place in frame.f_code.co_filename:
                return step
        frame = frame.f_back
    return "Python"


def _sample(steps: Counter[str], ticks: dict[str, tuple[str, int]], end: threading.Event) -> None:
    last = counted = time.monotonic()
    while not end.wait(0.05):
        gc.disable()  # Python 3.11 can deadlock if it collects inside _current_frames.
        frames, threads = sys._current_frames(), threading.enumerate()
        gc.enable()
        working = [
            frames[thread.ident]
            for thread in threads
            if thread.name.startswith("lakedrift_") and thread.ident in frames
            if frames[thread.ident].f_code.co_name != "_worker"
        ] or [frames[threading.main_thread().ident or 0]]
        now = time.monotonic()
        for frame in working:
            steps[_step(frame)] += (now - last) / len(working)
        last = now
        if now - counted > 2:  # A thread that ends takes its count along.
            counted = now
            _count_ticks(ticks)
    _count_ticks(ticks)


def _count_ticks(ticks: dict[str, tuple[str, int]]) -> None:
    with suppress(OSError):
        for children in Path("/proc/self/task").glob("*/children"):
            for child in children.read_text().split():
                for stat in Path("/proc", child, "task").glob("*/stat"):
                    name, _, rest = stat.read_text().partition("(")[2].rpartition(")")
                    ticks[stat.parent.name] = name, sum(map(int, rest.split()[11:13]))


def main(file: str, *words: str) -> int:
    steps: Counter[str] = Counter()
    ticks: dict[str, tuple[str, int]] = {}
    end = threading.Event()
    sampler = threading.Thread(target=_sample, args=(steps, ticks, end))
    sampler.start()
    try:
        from drift.cli.main import main as drift

        return drift(words)
    finally:
        end.set()
        sampler.join()
        processor = Counter({"Python": time.process_time()})
        for name, count in ticks.values():
            kind = next((k for k, start in _THREADS.items() if re.match(start, name)), "planning")
            processor[kind] += count / os.sysconf("SC_CLK_TCK")
        Path(file).write_text(json.dumps({"wall": steps, "processor": processor}))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
