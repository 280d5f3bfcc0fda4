"""The detail figure of one ticker: its strongest targets and sources."""

import numpy as np

from market_te.analysis.flows import find_top_k_indices
from market_te.estimation.multiple_testing import SIGNIFICANCE_LEVEL
from market_te.estimation.result import Influence
from market_te.figures.layout import Figure, build_axis, build_figure, escape_label
from market_te.figures.theme import DARK, Theme


def ticker(result: Influence, name: str, k: int = 8, theme: Theme = DARK) -> Figure:
    """Plot bars of a ticker's top targets and sources. Those that are not significant are grey.

    Args:
        result: The estimates of one window.
        name: One of `result.tickers`.
        k: How many targets, and how many sources, to show.
        theme: The colors.
    """
    ticker_index, traces, axes = result.tickers.index(name), [], {}
    subplots = (
        ("targets", np.s_[ticker_index], theme.first, "", [0.54, 1]),
        ("sources", np.s_[:, ticker_index], theme.second, "2", [0, 0.46]),
    )
    for label, cells, color, axis_suffix, domain in subplots:
        te, q_value = result.te[cells], result.q_value[cells]
        top_indices = find_top_k_indices(te, result.p_value[cells], k)
        is_significant = q_value[top_indices] <= SIGNIFICANCE_LEVEL
        colors = [color if significant else theme.grid for significant in is_significant]
        traces.append(
            {
                "type": "bar",
                "orientation": "h",
                "x": te[top_indices],
                "y": [escape_label(result.tickers[index]) for index in top_indices],
                "marker": {"color": colors},
                "yaxis": f"y{axis_suffix}",
                "hovertemplate": "%{y}: %{x:.4f}<extra></extra>",
            }
        )
        title = f"{label}: {is_significant.sum()} of {len(top_indices)} significant"
        axes[f"yaxis{axis_suffix}"] = build_axis(
            theme, title, type="category", autorange="reversed", domain=domain, dtick=1
        )
    x_axis = build_axis(theme, "TE, nats", anchor="y2")
    return build_figure(theme, traces, xaxis=x_axis, showlegend=False, **axes)
