"""A slow, plain definition of the shock detector's z-scores, for one ticker's one-second bins.

It covers one session in which some other ticker always has data. Row 0 starts a minute.
"""

from math import inf, isnan, nan, pi, sqrt
from statistics import median_low
from typing import NamedTuple

HORIZONS = (1, 3, 10, 30, 60)
BLOCK = 60


class Block(NamedTuple):
    observed_count: int
    active_count: int
    moves: dict[int, list[float]]
    spread: float


def get_lower_quantile(values, fraction):
    return sorted(values)[int((len(values) - 1) * fraction)]


def compute_winsorized_mean(sums, counts):
    means = [total / max(count, 1) for total, count in zip(sums, counts, strict=True)]
    positive = [mean for mean in means if mean > 0]
    limit = 2 * get_lower_quantile(positive, 0.9) if positive else 0
    capped = [min(mean, limit) * count for mean, count in zip(means, counts, strict=True)]
    return sum(capped) / max(sum(counts), 1)


def estimate_variances(blocks, spread):
    counts = [block.observed_count for block in blocks]
    steps = [[move for move in block.moves[1] if move > 1e-9] for block in blocks]
    step_variance = spread**2
    if sum(map(len, steps)) >= 3:
        squares = [sum(move**2 for move in moves) for moves in steps]
        step_variance = compute_winsorized_mean(squares, list(map(len, steps)))
    if sum(counts) < 2 * BLOCK or not step_variance > 0:
        return dict.fromkeys(HORIZONS, inf)
    diffusion = {}
    for horizon in HORIZONS:
        mean = compute_winsorized_mean([sum(block.moves[horizon]) for block in blocks], counts)
        diffusion[horizon] = max([pi / 2 * mean**2, *diffusion.values()])
    return {horizon: step_variance + diffusion[horizon] - diffusion[1] for horizon in HORIZONS}


def estimate_baseline(blocks):
    """Return the variance by horizon, the typical spread and the activity rate."""
    if not blocks:
        return dict.fromkeys(HORIZONS, inf), nan, 0
    active_counts = [block.active_count for block in blocks if block.active_count]
    if sum(active_counts) >= 3 * len(active_counts):
        blocks = [
            block if block.active_count else block._replace(observed_count=0) for block in blocks
        ]
    spreads = [block.spread for block in blocks if block.active_count and not isnan(block.spread)]
    spread = median_low(spreads) if spreads else nan
    hourly, recent = estimate_variances(blocks, spread), estimate_variances(blocks[-5:], spread)
    observed_count = max(sum(block.observed_count for block in blocks), 1)
    variances = {}
    for horizon in HORIZONS:
        tail = get_lower_quantile([max(block.moves[horizon], default=0) for block in blocks], 0.9)
        recent_variance = recent[horizon] / 1.5**2 if recent[horizon] < inf else 0
        variance = max(hourly[horizon], (tail / 3.1) ** 2, recent_variance)
        if not isnan(spread):
            variance = max(variance, (spread / 8) ** 2)
        variances[horizon] = variance * (1 + 10 * horizon / observed_count)
    return variances, spread, sum(active_counts) / observed_count


def compute_scores(changes, prices, spreads):
    """Return each row's (latest, confirmed, gap) z-scores."""
    padding = 100
    level, ordinary_level, gap_total, excess = ([0.0] * padding for _ in range(4))
    spread, sample, median = [nan] * padding, list(range(padding)), list(range(padding))
    last_price, last_active, last_quote, last_missing = nan, -inf, -inf, padding - 1
    is_observed, is_active, blocks, scores = [False] * padding, [False] * padding, [], []
    for row, (change, price, new_spread) in enumerate(
        zip(changes, prices, spreads, strict=True), padding
    ):
        if (row - padding) % BLOCK == 0:
            if row > padding:
                block_rows = range(row - BLOCK, row)
                rows = [index for index in block_rows if is_observed[index]]
                moves = {
                    horizon: [abs(ordinary_level[i] - ordinary_level[i - horizon]) for i in rows]
                    for horizon in HORIZONS
                }
                mean_spread = sum(spread[index] for index in block_rows) / BLOCK
                blocks.append(Block(len(rows), sum(is_active[i] for i in rows), moves, mean_spread))
            variances, typical_spread, rate = estimate_baseline(blocks[-61:-1])

        is_observed.append(not isnan(change))
        if isnan(change):
            last_missing, change = row, 0 if isnan(price - last_price) else price - last_price
        if not isnan(price):
            last_price = price
        if not isnan(price) or isnan(last_price):
            last_quote = row
        is_active.append(change != 0 or not isnan(price))
        silence = row - last_active
        was_missing = 2 * (row - last_missing) <= silence
        was_silent = silence >= 60 and silence * rate >= (100 if isnan(last_price) else 30)
        was_silent |= silence >= 900 and not isnan(last_price)
        ends_gap = is_active[row] and (was_missing or was_silent)
        last_active = row if is_active[row] else last_active
        gap_total.append(gap_total[-1] + (min(silence, 7200) if ends_gap else 0))
        level.append(level[-1] + change)
        ordinary_level.append(ordinary_level[-1] + (0 if was_missing else change))
        spread.append(spread[-1] if isnan(new_spread) else new_spread)

        sample.append(last_quote if row - last_quote < 10 else row)
        samples = [sample[row], sample[sample[row] - 1], sample[sample[sample[row] - 1] - 1]]
        median_level = median_low(level[index] for index in samples)
        median.append(next(index for index in samples if level[index] == median_level))
        widest = max(spread[row], spread[median[row]])
        excess.append(widest - typical_spread if widest > typical_spread else 0)

        latest = confirmed = gap = 0
        for horizon in HORIZONS:
            start = row - horizon
            gap_bins = gap_total[row] - gap_total[median[start]]
            variance = variances[horizon] + (max(excess[row], excess[start]) / 8) ** 2
            if gap_bins:
                variance += gap_bins * variances[60] / 60 / 4
            confirmed_score = abs(level[median[row]] - level[median[start]]) / sqrt(variance)
            first, second = level[row] - level[start], level[row] - level[median[start]]
            if gap_bins:
                gap = max(gap, confirmed_score)
                continue
            confirmed = max(confirmed, confirmed_score)
            if first * second > 0:
                latest = max(latest, min(abs(first), abs(second)) / sqrt(variance))
        scores.append((latest, confirmed, gap))
    return scores
