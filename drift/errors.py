"""Errors whose text is fit for the person on call: the cause, then the remedy."""

from collections.abc import Sequence

from drift.codes import Code


class DriftError(Exception):
    """Base of every error that lakedrift raises on purpose."""

    code = Code.OTHER

    def __reduce__(self) -> tuple[object, ...]:
        """So that it can cross to another process, whatever arguments its class takes."""
        return Exception.__new__, (type(self), *self.args), vars(self)


class SettingsError(DriftError):
    """The settings or the arguments are wrong. Exit code 2."""

    code = Code.SETTINGS_DO_NOT_FIT

    def __init__(self, problems: Sequence[str]) -> None:
        self.problems = tuple(problems)
        super().__init__("\n".join(self.problems))


class StartError(DriftError):
    """The run could not start, and touched no table. Exit code 3."""

    code = Code.NOT_STARTED


class TableError(DriftError):
    """One table stops and keeps its position; the others go on."""

    def __init__(self, message: str, code: Code = Code.OTHER) -> None:
        self.code = code
        super().__init__(message)


class SchemaMoved(TableError):
    """The table is not as its definition says. Another look at the catalog may mend that."""


class TableHeld(TableError):
    """One table waits for a person's decision."""


class DataValidationError(TableError):
    """The data breaks the table's contract, its model or its expectations."""

    def __init__(
        self,
        message: str,
        *,
        table: str,
        column: str | None,
        contract: str,
        code: Code = Code.DATA_INVALID,
    ) -> None:
        self.table, self.column, self.contract = table, column, contract
        super().__init__(f"DataValidationError: {message}", code)


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
