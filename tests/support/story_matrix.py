"""Which stories CI plays on which format, and how their batches are staged.

A story's name here is `module::function`, and the lists hold shell patterns for such names.
"""

from fnmatch import fnmatchcase

import pytest

# Plain `pytest` plays the stories on Iceberg, and CI adds these. All the others are `slow`.
# The stories of a module share their syncs, so each further one costs less than the first.
IN_CI = {
    "delta": [
        "test_change_tracking::*",
        "test_drift::*",
        "test_history::test_an_update_begins_a_version_*",
        "test_limits::*",
        "test_silent_changes::*",
        "test_types::*",
    ],
    "postgres": [
        "test_change_tracking::*",
        "test_history::test_an_update_begins_a_version_*",
        "test_types::*",
    ],
}
# Stories stage their batches as a cluster does, since that is what users run. On Iceberg, these
# modules use a laptop's local checkpoints instead. CI plays them on Delta too, so both ways run.
AS_ON_A_LAPTOP = ("test_drift", "test_silent_changes")


def marks_for(fmt, name):
    if fmt == "iceberg":
        return []
    is_in_ci = any(fnmatchcase(name, pattern) for pattern in IN_CI[fmt])
    return [pytest.mark.ci if is_in_ci else pytest.mark.slow]


def stages_as_cluster(fmt, module):
    return not (fmt == "iceberg" and module in AS_ON_A_LAPTOP)
