"""The sentences that describe one pair."""

import pytest

from market_te.figures.descriptions import describe_pair, format_q_value
from tests.support.chain_graph import estimate_chain


@pytest.mark.parametrize(
    ("q_value", "expected"),
    [(0.0549, "q 0.055"), (0.05001, "q 0.051"), (0.05, "q 0.05"), (1, "q 1")],
)
def test_format_q_value_rounds_up(q_value, expected):
    assert format_q_value(q_value) == expected


def test_direct_edge_description_gives_lag_te_and_lead():
    chain = estimate_chain()
    assert describe_pair(chain, 0, 1, 100) == [
        "B follows A within one bin (100ms).",
        f"TE {chain.te[0, 1]:.4f} ± {chain.standard_error[0, 1]:.4f} nats, q < 0.001.",
        "Direct.",
        "This direction beats the other.",
    ]


def test_indirect_edge_description_names_mediator():
    sentences = describe_pair(estimate_chain(), 0, 2, 100)
    assert sentences[::2] == ["C opposes A after 300ms.", "Not direct: via B."]


def test_insignificant_pair_is_described_as_no_edge():
    assert describe_pair(estimate_chain(), 2, 0)[0] == "No edge."


def test_diagonal_is_described_as_untested():
    assert describe_pair(estimate_chain(), 1, 1) == ["A ticker is not tested against itself."]
