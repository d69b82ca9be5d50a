"""Which of a target's comments to write. The table's own goes by the empty name."""

import json
from collections.abc import Mapping

from drift.target.protocol import COMMENTS_PROPERTY


def comments_to_write(
    present: Mapping[str, str], before: Mapping[str, str], after: Mapping[str, str]
) -> dict[str, str]:
    """`present` has every column, and the others are the table's properties.

    A comment is ours if we wrote its text, even under a name that its column no longer has.
    """
    ours = {"", *json.loads(before.get(COMMENTS_PROPERTY, "{}")).values()}
    wanted = {name.lower(): text for name, text in json.loads(after[COMMENTS_PROPERTY]).items()}
    return {
        name: wanted.get(name.lower(), "")
        for name, text in present.items()
        if text in ours and text != wanted.get(name.lower(), "")
    }
