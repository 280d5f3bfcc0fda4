"""The base class of all settings, and the formatting of their validation errors."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer

from market_te.core.errors import suggest_choice
from market_te.core.time import format_duration, parse_duration

# Integer nanoseconds in memory, and text such as "30s" in input and output.
Duration = Annotated[int, BeforeValidator(parse_duration), PlainSerializer(format_duration)]


class Settings(BaseModel):
    """Immutable, strictly typed settings that reject unknown keys."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)


def format_validation_error(error: Mapping[str, Any], key: str, model: type[Settings]) -> str:
    """Format one validation error as a sentence.

    Args:
        error: An item of pydantic's `ValidationError.errors()`.
        key: The dotted name of the invalid setting.
        model: The settings class whose fields are suggested for an unknown key.
    """
    if error["type"] == "extra_forbidden":
        suggestion = suggest_choice(key.rpartition(".")[2], model.model_fields)
        return f"{key} is not a setting. {suggestion}"
    if error["type"] == "value_error":
        return f"{key}: {error['ctx']['error']}"
    return f"{key} is {error['input']!r}, but {error['msg'].removeprefix('Input ')}."
