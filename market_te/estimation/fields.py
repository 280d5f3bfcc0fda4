"""The one declaration of the per-pair fields.

The result classes inherit `PairFields`. The store's columns, pooling and the exports derive theirs
from `PAIR_FIELDS`, in the same order. A field that is added here reaches all of them; it also needs
a value from the estimator, and a formula in pooling if it is `Pooling.RECOMPUTED`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from types import MappingProxyType
from typing import Annotated, get_type_hints

# Prefix of the columns that hold the direct graph's values in an edge table.
DIRECT_PREFIX = "direct_"
_MISSING_VALUES: dict[type, float | None] = {float: math.nan, int: 0, bool: False, str: None}


class Pooling(Enum):
    """How a field's values from disjoint blocks of time are combined.

    Attributes:
        WEIGHTED_MEAN: The mean, weighted by each block's row count.
        MIN_P_VALUE: The value from the block in which the pair has its smallest p-value.
        ANY: True if it is true in any block.
        RECOMPUTED: By a formula that is specific to the field.
    """

    WEIGHTED_MEAN = auto()
    MIN_P_VALUE = auto()
    ANY = auto()
    RECOMPUTED = auto()


@dataclass(frozen=True)
class PairField:
    """How one per-pair field is typed, pooled, stored and exported.

    Attributes:
        value_type: `float`, `int`, `bool` or `str`.
        pooling: How its values from several blocks of time are combined.
        has_direct_column: Whether an edge table repeats it for the direct graph.
        is_duration: Whether it counts bins. The store then adds `<name>_ms`, in milliseconds.
        in_array_export: Whether every `.npz` export has it as a numeric array.
    """

    value_type: type
    pooling: Pooling
    has_direct_column: bool = True
    is_duration: bool = False
    in_array_export: bool = True

    @property
    def missing_value(self) -> float | None:
        """The value of a pair that was not estimated: NaN, 0, False or None."""
        return _MISSING_VALUES[self.value_type]


@dataclass(frozen=True, eq=False, repr=False)
class PairFields[Real, Integer, Flag, Name]:
    """What is estimated for each ordered pair. The type parameters are scalars or matrices.

    Attributes:
        te: Transfer entropy in nats, never negative, and shrunk toward the structure that the
            window's pairs share. It is positive for every edge.
        normalized: TE over the target's own entropy for counts; 1 − exp(−2·TE) for real values.
        p_value: For the null hypothesis that the source adds nothing, corrected for every lag and
            lag feature that was tested.
        q_value: Benjamini–Hochberg adjusted `p_value`, over all pairs of the window.
        lag: The delay in bins, from 1, at which the source is most informative.
        sign: +1 if the target follows, −1 if it opposes, 0 if the effect has no direction.
        correlation: Pearson correlation of the two series in the same bin.
        modelled: Whether `te` comes from a model of this pair, and not from screening alone.
        standard_error: Of `te`, in nats. It allows for bursts, serial dependence and shrinkage.
        lead_q_value: The q-value for "this is an edge, and stronger than its reverse".
        via: For a significant pair that is not direct, the ticker or "market" that accounts for
            most of it. Otherwise None, as it is where the pair is only too weak for the
            conditional test.
        twin: For a direct edge, a near copy of the source that explains the target equally well:
            a ticker, or "market". The edge may then be that of either. Otherwise None.
    """

    te: Annotated[Real, PairField(float, Pooling.WEIGHTED_MEAN)]
    normalized: Annotated[Real, PairField(float, Pooling.WEIGHTED_MEAN)]
    p_value: Annotated[Real, PairField(float, Pooling.RECOMPUTED)]
    q_value: Annotated[Real, PairField(float, Pooling.RECOMPUTED)]
    lag: Annotated[Integer, PairField(int, Pooling.MIN_P_VALUE, is_duration=True)]
    sign: Annotated[Integer, PairField(int, Pooling.MIN_P_VALUE)]
    correlation: Annotated[
        Real,
        PairField(float, Pooling.WEIGHTED_MEAN, has_direct_column=False, in_array_export=False),
    ]
    modelled: Annotated[Flag, PairField(bool, Pooling.ANY, in_array_export=False)]
    standard_error: Annotated[Real, PairField(float, Pooling.RECOMPUTED)]
    lead_q_value: Annotated[Real, PairField(float, Pooling.RECOMPUTED)]
    via: Annotated[
        Name, PairField(str, Pooling.MIN_P_VALUE, has_direct_column=False, in_array_export=False)
    ]
    twin: Annotated[
        Name, PairField(str, Pooling.MIN_P_VALUE, has_direct_column=False, in_array_export=False)
    ]


PAIR_FIELDS: Mapping[str, PairField] = MappingProxyType(
    {
        name: annotation.__metadata__[0]
        for name, annotation in get_type_hints(PairFields, include_extras=True).items()
    }
)
DIRECT_FIELDS = tuple(name for name, field in PAIR_FIELDS.items() if field.has_direct_column)


def get_pooled_fields(pooling: Pooling) -> tuple[str, ...]:
    """Return the names of the fields that are combined by the rule `pooling`, in column order."""
    return tuple(name for name, field in PAIR_FIELDS.items() if field.pooling is pooling)
