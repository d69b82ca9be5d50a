"""What a run returns. The JSON has the same names."""

from dataclasses import asdict, dataclass, field
from typing import Any

from drift.errors import DataValidationError, DriftError
from drift.reporting.notebook import result_table
from drift.reporting.table_result import TableResult


class TablesFailed(DriftError):
    def __init__(self, errors: dict[str, str]) -> None:
        self.errors = errors
        lines = [f"{len(errors)} table(s) need attention:", *errors.values()]
        DriftError.__init__(self, "\n".join(lines))


class _ValidationsFailed(TablesFailed, DataValidationError):
    def __init__(self, errors: dict[str, str], first: DataValidationError) -> None:
        super().__init__(errors)
        self.table, self.column, self.contract = first.table, first.column, first.contract


@dataclass(frozen=True)
class Decision:
    """An approval or a rollback: what was shown, and whether it was then done."""

    table: str
    done: bool
    message: str


@dataclass
class RunResult:
    run_id: str
    tables: list[TableResult] = field(default_factory=list)
    pending_drift: int = 0
    dry_run: bool = False
    warnings: list[str] = field(default_factory=list)
    seconds: float = 0.0

    @property
    def ok(self) -> bool:
        return all(table.ok for table in self.tables)

    def raise_for_failures(self) -> None:
        """Raise TablesFailed, which is also a DataValidationError if a contract was broken."""
        errors = {each.table: each.error or each.table for each in self.tables if not each.ok}
        for table in self.tables:
            if isinstance(table.exception, DataValidationError):
                raise _ValidationsFailed(errors, table.exception)
        if errors:
            raise TablesFailed(errors)

    def to_dict(self) -> dict[str, Any]:
        return {"run_id": self.run_id, "ok": self.ok} | asdict(self)

    def _repr_html_(self) -> str:
        name = "Plan (nothing was written)" if self.dry_run else f"Run {self.run_id}"
        return result_table(name, self.tables, self.seconds, self.warnings, is_plan=self.dry_run)
