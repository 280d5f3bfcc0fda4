"""The roles that `data.columns` and `--column` can assign to the columns of a table."""

from collections.abc import Mapping

from market_te.core.errors import InputError, suggest_choice

ROLES = (
    "time",
    "date",
    "ticker",
    "venue",
    "event",
    "bid",
    "ask",
    "price",
    "close",
    "id",
    "stream",
    "suffix",
    "size",
    "side",
    "bid_size",
    "ask_size",
)
# The key whose value lists the columns to ignore, separated by commas.
IGNORE = "ignore"


def check_roles(mapping: Mapping[str, str | int]) -> dict[str, str]:
    """Check that each key of `mapping` is a role or `IGNORE`, and return it with string values."""
    choices = (*ROLES, IGNORE)
    for role in mapping:
        if role not in choices:
            raise InputError(
                f"{role!r} is not a column of the event table. {suggest_choice(role, choices)}"
            )
    return {role: str(name) for role, name in mapping.items()}
