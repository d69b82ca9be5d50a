"""The ways of keeping a table. To add one, write its class and list it here."""

from drift.errors import TableError
from drift.planning.facts import Facts
from drift.replication.modes.append import Appended
from drift.replication.modes.base import WriteMode
from drift.replication.modes.log import ChangeLog
from drift.replication.modes.mirror import Mirror

_MODES: dict[str, type[WriteMode]] = {mode.name: mode for mode in (Mirror, ChangeLog, Appended)}


def choose_mode(facts: Facts) -> WriteMode:
    """The first that serves. A target never changes its mode."""
    before = _MODES.get(facts.state.write or "") if facts.target.exists else None
    wanted = next(mode for mode in _MODES.values() if mode.serves(facts, before))
    if before and before is not wanted:
        raise TableError(
            f"It was written by {before.name}, and this call asks for {wanted.name}. "
            "Nothing was written. Give primary_key and write as before, or another target."
            if facts.source.given
            else f"The target holds {before.contents}, and the settings now ask for "
            f"{wanted.contents}. Nothing was written. Set another destination, or put write and "
            "read back."
        )
    return wanted(facts.settings)
