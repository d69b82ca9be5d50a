"""A real `drift sync` in which every table stands still after its first commit, to be killed."""

import sys
import threading

from drift.cli.main import main
from tests.support.kills import around_commits


def stand_still(job, commit):
    commit()
    sys.stdout.write(f"{job.result.table}\n")
    sys.stdout.flush()
    threading.Event().wait()


if __name__ == "__main__":
    with around_commits(stand_still):
        main(["sync", "-c", sys.argv[1]])
