"""Runs any drift command as a Spark job: spark-submit jobs/sync.py sync -c settings.yaml"""

import os
import sys

from drift.cli.main import main

if __name__ == "__main__":
    # spark-submit merges our two streams, so spark-submit.sh offers a pipe for standard output.
    if pipe := os.environ.pop("DRIFT_STDOUT_PIPE", None):
        descriptor = os.open(pipe, os.O_WRONLY)
        os.dup2(descriptor, sys.stdout.fileno())
        os.close(descriptor)
    sys.exit(main())
