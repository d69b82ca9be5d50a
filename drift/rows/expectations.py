"""Running a Great Expectations suite on a batch. Only verdicts come back, never values."""

import logging
import re
import threading
from collections.abc import Sequence

from pyspark.sql import DataFrame

from drift.config.expectations import Expectation, build, great_expectations

# Its context is one object for the whole process.
_lock = threading.Lock()
_RAISED = re.compile(r"""raised_exception(': True|": true)""")  # as Python or as JSON


def failed_expectations(rows: DataFrame, expectations: Sequence[Expectation]) -> list[str]:
    gx = great_expectations()
    with _lock:
        # It logs a failed metric's exception, which may quote a value.
        logger = logging.getLogger("great_expectations")
        level = logger.level
        logger.setLevel(logging.CRITICAL + 1)
        try:
            context = gx.get_context(mode="ephemeral")
            context.variables.progress_bars = {"globally": False}
            source = context.data_sources.add_spark("lakedrift", persist=False)
            asset = source.add_dataframe_asset("batch")
            definition = asset.add_batch_definition_whole_dataframe("all")
            batch = definition.get_batch(batch_parameters={"dataframe": rows})
            suite = gx.ExpectationSuite(
                "batch", expectations=[build(each) for each in expectations]
            )
            results = batch.validate(suite, result_format="BOOLEAN_ONLY").results
        finally:
            logger.setLevel(level)
    failures = []
    for result in results:
        if not result.success:
            config = result.expectation_config
            column = config.kwargs.get("column")
            raised = _RAISED.search(str(result.exception_info))
            failures.append(
                f"{config.type}{f' on {column}' if column else ''}"
                + (" (it could not be evaluated: check the column and its type)" if raised else "")
            )
    return sorted(failures)
