"""The server's clock, by which versions are dated."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from drift.source.sqlserver.connection import Connection
from drift.source.sqlserver.questions import Answers, Question
from drift.source.sqlserver.tsql import binary

COMMITS = "cdc.lsn_time_mapping"
CLOCK = Question("SELECT CONVERT(varchar(34), SYSDATETIMEOFFSET(), 121) AS now", texts="now")


@dataclass(frozen=True)
class Clock:
    now: datetime
    offset: int  # of its local time, in minutes ahead of UTC


def read_clock(answers: Answers) -> Clock:
    (row,) = answers.rows(CLOCK)
    now = datetime.fromisoformat(row.now[:26] + row.now[-6:])
    return Clock(now.astimezone(UTC), (now.utcoffset() or timedelta(0)) // timedelta(minutes=1))


def commit_time(
    connection: Connection, lsn: str, span: tuple[int, int], offsets: tuple[int, int]
) -> str:
    """T-SQL for the time of that LSN's commit, in UTC. CDC has it in local time alone.

    `offsets` are the clock's at both ends of `span`. Where they differ, the clock was moved in
    between, and that shows as a jump between two commits: CDC notes one every few minutes.
    """
    (before, now), offset = offsets, str(offsets[1])
    if before != now:
        jump, (low, high) = 60 * (now - before), (binary(each.to_bytes(10)) for each in span)
        miss = f"ABS(DATEDIFF(second, b.tran_end_time, m.tran_end_time) - ({jump}))"
        for row in connection.rows(
            f"SELECT TOP 1 m.start_lsn FROM {COMMITS} AS m CROSS APPLY (SELECT TOP 1 "
            f"p.tran_end_time FROM {COMMITS} AS p WHERE p.start_lsn < m.start_lsn "
            f"ORDER BY p.start_lsn DESC) AS b WHERE m.start_lsn BETWEEN {low} AND {high} "
            f"AND {miss} < {abs(jump) // 2} ORDER BY {miss}"
        ):
            offset = (
                f"CASE WHEN {lsn} < {binary(bytes(row.start_lsn))} THEN {before} ELSE {now} END"
            )
    local = f"(SELECT m.tran_end_time FROM {COMMITS} AS m WHERE m.start_lsn = {lsn})"
    # Cleanup may take a commit's row first. The read then ends in a gap, and is not used.
    utc = f"ISNULL(DATEADD(minute, -({offset}), {local}), GETUTCDATE())"
    return f"CONVERT(varchar(23), {utc}, 121)"
