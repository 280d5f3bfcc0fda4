"""The estimator and regularizer options that the library, config and command line share."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationError, model_validator

from market_te.config.base import Settings, format_validation_error
from market_te.config.choices import ESTIMATORS, LEARNER_NAMES, Regularizer
from market_te.config.window_selection import DEFAULT_LAGS
from market_te.core.errors import InputError, suggest_choice
from market_te.core.formatting import format_name_list

MAX_LAGS = 1000
_LEARNER_OPTIONS = ("regularizer", "recipe", "hashing", "bits", "perturbations", "alpha", "penalty")
# By the suffix of the regularizer's name.
_DEFAULT_PERTURBATIONS = {"rc": 10, "a": 3}
# The "paper" recipe scores models in sample, where the likelihood always favours the largest one,
# so it needs a far larger λ.
_DEFAULT_PENALTIES = {"scan": 0.5, "paper": 20.0}


def _check_estimator(name: str) -> str:
    if name not in (names := ["auto", *ESTIMATORS]):
        raise InputError(f"there is no estimator {name!r}. {suggest_choice(name, names)}")
    return name


class EstimationMethod(Settings):
    """The options of an estimate. `influence` documents each field.

    In the paper's symbols, `bits` is H, `perturbations` is b, `alpha` is α and `penalty` is λ.
    """

    estimator: Annotated[str, AfterValidator(_check_estimator)] = "auto"
    lags: int = Field(DEFAULT_LAGS, ge=1, le=MAX_LAGS)
    seed: int = Field(0, ge=0)
    regularizer: Regularizer | None = None
    recipe: Literal["scan", "paper"] = "scan"
    hashing: Literal["random", "learned"] = "random"
    bits: int = Field(15, ge=1, le=62)
    perturbations: int | None = Field(None, ge=1, le=100)
    alpha: float = Field(0.1, gt=0, le=1000)
    penalty: float | None = Field(None, ge=0, le=1000)
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")

    @model_validator(mode="after")
    def _check_learner_options(self) -> Self:
        """Reject an option of the learners if the estimator is a baseline."""
        if self.estimator not in ("auto", *LEARNER_NAMES):
            for name in _LEARNER_OPTIONS:
                if (value := getattr(self, name)) != EstimationMethod.model_fields[name].default:
                    learners = format_name_list(LEARNER_NAMES, "and")
                    raise InputError(
                        f"{name} is for {learners}, not {self.estimator}. Remove {name}={value!r}."
                    )
        return self

    @property
    def is_two_stage(self) -> bool:
        """Whether all pairs are screened first, and only selected ones get a learner."""
        return self.estimator in LEARNER_NAMES and self.recipe == "scan"

    def resolve_defaults(self, is_count: bool) -> Self:
        """Return a copy with the defaults that depend on the data or on another option filled in.

        Args:
            is_count: Whether the targets are counts. "auto" is "gbm" for counts, else "tcn".
        """
        estimator = self.estimator
        if estimator == "auto":
            estimator = "gbm" if is_count else "tcn"
        regularizer = self.regularizer or ESTIMATORS[estimator]
        default_perturbations = _DEFAULT_PERTURBATIONS.get(str(regularizer).rpartition("-")[2])
        updates: dict[str, Any] = {
            "estimator": estimator,
            "regularizer": regularizer,
            "perturbations": self.perturbations or default_perturbations,
        }
        if self.penalty is None and regularizer:
            updates["penalty"] = _DEFAULT_PENALTIES[self.recipe]
        return self.model_copy(update=updates)


def parse_method(**options: Any) -> EstimationMethod:
    """Validate keyword `options`, which may be NumPy scalars. An invalid one is an `InputError`."""
    try:
        return EstimationMethod.model_validate(options, strict=False)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = str(*first_error["loc"]) or "options"
        raise InputError(format_validation_error(first_error, key, EstimationMethod)) from None
