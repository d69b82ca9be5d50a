#!/usr/bin/env bash
# Runs a drift command through spark-submit, with the jars and extensions that it needs.
#
#   ./spark-submit.sh sync -c conf/sales.yaml --json
#   ./spark-submit.sh --master yarn --driver-memory 4g -- sync -c conf/sales.yaml
#
# SPARK_HOME chooses another Spark than the project's own, and DRIFT_PYTHON a Python that
# already has lakedrift.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

if [ -n "${DRIFT_PYTHON:-}" ]; then
  exec "$DRIFT_PYTHON" "$root/jobs/submit.py" "$@"
fi
exec "$root/run" python "$root/jobs/submit.py" "$@"
