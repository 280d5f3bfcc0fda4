"""Errors for arguments that are invalid, or do not match each other."""

import numpy as np
import pytest

from market_te import InputError, influence, rolling, transfer_entropy

SERIES = np.random.default_rng(0).normal(size=(300, 2))


@pytest.mark.parametrize(("sources", "actual"), [(SERIES, "a single table"), ([SERIES] * 3, "3")])
def test_trial_count_mismatch_in_sources_reports_both_counts(sources, actual):
    with pytest.raises(InputError, match=rf"sources .* values \(2\), not {actual}\."):
        influence([SERIES, SERIES], lags=2, sources=sources)


def test_trial_count_mismatch_in_a_pair_reports_each_count():
    with pytest.raises(InputError, match="source has 2, target has 3"):
        transfer_entropy([SERIES[:, 0]] * 2, [SERIES[:, 1]] * 3)


def test_pair_rejects_a_name_as_given():
    with pytest.raises(InputError, match=r"given='market'.*pass the series"):
        transfer_entropy(*SERIES.T, given="market")


@pytest.mark.parametrize("threads", [-1, 0, 1.5, "2"])
def test_invalid_thread_count_is_rejected_with_its_value(threads):
    message = f"threads must be a whole number from 1, not {threads!r}"
    with pytest.raises(InputError, match=message):
        influence(SERIES, lags=2, threads=threads)
    with pytest.raises(InputError, match=message):
        transfer_entropy(*SERIES.T, lags=2, threads=threads)
    with pytest.raises(InputError, match=message):
        rolling(SERIES, lags=2, threads=threads)
