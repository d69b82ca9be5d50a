"""The tests' Spark is one process. This makes it stage batches as a cluster does."""

from unittest.mock import patch


def as_cluster():
    return patch("drift.spark.stage.is_one_process", return_value=False)
