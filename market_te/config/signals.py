"""A signal: a measure, its bins and windows, and its estimation method."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationError, model_validator

from market_te.config.base import Duration
from market_te.config.measures import MEASURES, Basis, MeasureSpec
from market_te.config.method import EstimationMethod
from market_te.config.session_times import SessionTimes
from market_te.config.window_selection import WINDOW_KEYS, complete_window_settings
from market_te.core.errors import InputError, suggest_choice
from market_te.core.limits import MAX_WINDOW_BINS, compute_min_rows
from market_te.core.time import DAY, MILLISECOND, SECOND, format_duration

# Prefixed to a ticker, it names the column of that ticker's `source` measure.
SOURCE_PREFIX = "source:"
_MAX_DURATION_NS = 200 * 366 * DAY
# The defaults of these options depend on the estimator, the regularizer and the recipe.
_DERIVED_OPTIONS = ("perturbations", "penalty", "regularizer")


def _check_measure(name: str) -> str:
    if name not in MEASURES:
        raise InputError(f"there is no measure {name!r}. {suggest_choice(name, MEASURES)}")
    return name


MeasureName = Annotated[str, AfterValidator(_check_measure)]


class Signal(EstimationMethod):
    """One monitored series: a `[signals.NAME]` table. Durations are in ns.

    `model_fields_set` tells which of `bin`, `window`, `step` and `lags` are explicit.
    `market_te.config.window_selection` chooses the others, and may choose again to suit the data.

    Attributes:
        measure: The measure of the targets, and of the sources unless `source` is set.
        bin: The bin width.
        window: The window length.
        step: The interval between window ends.
        given: The series to condition on: "market", or a list of tickers.
        basis: The type of event behind `measure`. None selects the best that the data has.
        source: The measure of the sources, if it differs from `measure`.
        source_basis: The type of event behind `source`.
        at: Session times at which windows end, instead of at every step.
        stored_every: The length of a stored chunk of bins. None derives it from the step.
    """

    measure: MeasureName
    bin: Duration
    window: Duration
    step: Duration
    given: Literal["market"] | list[str] | None = None
    basis: Basis | None = None
    source: MeasureName | None = None
    source_basis: Basis | None = None
    at: SessionTimes = Field(default_factory=list)
    stored_every: Duration | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _fill_window_settings(cls, explicit: Any, validate: Callable[[Any], Self]) -> Self:
        """Choose the omitted window settings, without marking them as explicit."""
        if not isinstance(explicit, dict):
            return validate(explicit)
        signal = validate(complete_window_settings(explicit) | explicit)
        signal.model_fields_set.intersection_update(explicit)
        return signal

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        self._check_durations()
        self._check_measures()
        return self

    @property
    def measure_spec(self) -> MeasureSpec:
        """The declaration of the targets' measure."""
        return MEASURES[self.measure]

    @property
    def components(self) -> list[Signal]:
        """One single-measure signal for the targets, then one for the sources if they differ."""
        if not self.source:
            return [self]
        target = self.model_copy(update={"source": None, "source_basis": None})
        source = target.model_copy(update={"measure": self.source, "basis": self.source_basis})
        return [target, source]

    @property
    def overlap(self) -> float:
        """The fraction of its bins that a window shares with the previous window."""
        return 0.0 if self.at else max(1 - self.step / self.window, 0.0)

    @property
    def chunk_ns(self) -> int:
        """The length of a stored chunk of bins. It divides the step."""
        return self.stored_every or math.lcm(self.bin, math.gcd(self.step, 30 * SECOND))

    @property
    def spans_days(self) -> bool:
        """Whether windows end at midnight UTC and extend across market closures."""
        return self.step % DAY == 0 and self.window >= DAY and not self.at

    @property
    def window_bins(self) -> int:
        """The number of bins in a window."""
        return self.window // self.bin

    @property
    def period(self) -> int | None:
        """The bins per second of a subsecond count, else None. Orders cluster on whole seconds."""
        return SECOND // self.bin if self.measure_spec.is_count and self.bin < SECOND else None

    def get_column_names(self, tickers: Sequence[str]) -> list[str]:
        """Return a column name for each of `tickers` in each of `components`, in that order."""
        return [*tickers, *(SOURCE_PREFIX + ticker for ticker in tickers if self.source)]

    def apply_suggestions(self, **settings: int) -> Signal:
        """Return a copy that uses each of `settings` that is not explicit.

        Args:
            **settings: Any of `bin`, `window` and `step` in ns, and `lags`.

        Raises:
            InputError: The settings conflict with each other or with the explicit ones.
        """
        explicit = self._dump_explicit_fields()
        suggested = {
            key: value if key == "lags" else format_duration(value)
            for key, value in settings.items()
        }
        signal = _parse_signal(suggested | explicit)
        signal.model_fields_set.intersection_update(explicit)
        return signal

    def replace_bin(self, bin_width: str) -> Signal:
        """Return the same measure with `bin_width`, such as "1m", and other settings reset."""
        fields = self.model_dump(include={"measure", "basis", "source"})
        return _parse_signal(fields | {"bin": bin_width})

    def merge_overrides(self, overrides: dict[str, Any]) -> dict[str, Any]:
        """Return the explicit fields updated with `overrides`, for validation as a new signal.

        Defaults that were derived from an overridden option are reset. A new `step` clears `at`.
        """
        fields = self._dump_explicit_fields()
        if overrides.keys() & {"estimator", "regularizer", "recipe"}:
            unresolved = self.model_copy(update=dict.fromkeys(_DERIVED_OPTIONS))
            defaults = unresolved.resolve_defaults(self.measure_spec.is_count)
            fields |= {
                key: None
                for key in _DERIVED_OPTIONS
                if getattr(self, key) == getattr(defaults, key)
            }
        return fields | overrides | ({"at": []} if "step" in overrides else {})

    def _dump_explicit_fields(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True, exclude={"stored_every"})

    def _check_durations(self) -> None:
        bin_width = format_duration(self.bin)
        if self.bin < 10 * MILLISECOND or (SECOND % self.bin and self.bin % SECOND):
            raise InputError(
                'bin must be at least "10ms", and divide a second or be whole seconds, '
                f'not "{bin_width}".'
            )
        for name, duration_ns in (("window", self.window), ("step", self.step)):
            if not 0 < duration_ns <= _MAX_DURATION_NS or duration_ns % self.bin:
                raise InputError(
                    f"{name} must be a whole number of {bin_width} bins, from one bin to 200 "
                    f'years, not "{format_duration(duration_ns)}".'
                )
        if self.chunk_ns % self.bin or self.step % self.chunk_ns:
            raise InputError(
                f"stored_every must be a whole number of {bin_width} bins that divides the "
                f'{format_duration(self.step)} step, not "{format_duration(self.chunk_ns)}".'
            )
        min_bins = compute_min_rows(self.lags, self.period)
        if not min_bins <= self.window_bins <= MAX_WINDOW_BINS:
            min_window = format_duration(min_bins * self.bin)
            max_window = format_duration(MAX_WINDOW_BINS * self.bin)
            raise InputError(
                f'With {bin_width} bins and {self.lags} lags, window must be "{min_window}" to '
                f'"{max_window}", not "{format_duration(self.window)}".'
            )

    def _check_measures(self) -> None:
        if self.source == self.measure:
            raise InputError(f'source must differ from measure = "{self.measure}", or be omitted.')
        for component in self.components:
            valid_bases = component.measure_spec.descriptions
            if component.basis and component.basis not in valid_bases:
                choices = " or ".join(f'"{basis}"' for basis in valid_bases)
                raise InputError(
                    f'{component.measure} has no basis "{component.basis}". Use {choices}.'
                )


def _parse_signal(fields: dict[str, Any]) -> Signal:
    """Validate `fields`, and raise the first failed check as an `InputError`."""
    try:
        return Signal.model_validate(fields)
    except ValidationError as error:
        raise InputError(str(error.errors()[0]["ctx"]["error"])) from None


def build_default_signal(measure: str) -> Signal:
    """Return the signal that has all the defaults of `measure`, a key of `MEASURES`."""
    if measure not in MEASURES:
        raise InputError(f"There is no signal {measure!r}. {suggest_choice(measure, MEASURES)}")
    return Signal.model_validate({"measure": measure})


def describe_window_changes(before: Signal, after: Signal) -> str:
    """List the window settings of `after` that differ from `before`, as in "bin 1m, lags 5"."""
    old, new = (signal.model_dump(include=set(WINDOW_KEYS)) for signal in (before, after))
    return ", ".join(f"{key} {new[key]}" for key in WINDOW_KEYS if new[key] != old[key])


def describe_signal(signal: Signal) -> str:
    """Describe `signal` for display, as in "mid-price change per 1s, given the market"."""
    measures = " → ".join(map(_describe_measure, reversed(signal.components)))
    given = "the market" if signal.given == "market" else ", ".join(signal.given or ())
    return f"{measures} per {format_duration(signal.bin)}" + (f", given {given}" if given else "")


def _describe_measure(component: Signal) -> str:
    descriptions = component.measure_spec.descriptions
    return descriptions[component.basis or next(iter(descriptions))]
