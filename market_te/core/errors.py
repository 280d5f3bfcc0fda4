"""The exception for invalid input, and spelling suggestions for its messages."""

from collections.abc import Iterable
from difflib import get_close_matches

_MAX_LISTED_CHOICES = 20


class InputError(ValueError):
    """Data, settings or a store that cannot be used. The message names the cause and the fix."""


def suggest_choice(invalid_name: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the one of `choices` closest to `invalid_name`.

    If none is close, the sentence lists the choices.
    """
    names = list(choices)
    name_by_casefold = {name.casefold(): name for name in names}
    if matches := get_close_matches(invalid_name.casefold(), name_by_casefold, n=1):
        return f"Did you mean {name_by_casefold[matches[0]]!r}?"
    suffix = ", ..." if len(names) > _MAX_LISTED_CHOICES else "."
    return f"Choose from: {', '.join(names[:_MAX_LISTED_CHOICES])}{suffix}"
