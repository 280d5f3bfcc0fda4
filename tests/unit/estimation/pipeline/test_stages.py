"""The split of a window into blocks of targets."""

from hypothesis import given
from hypothesis import strategies as st

from market_te.estimation.pipeline.stages import partition_targets


@given(st.integers(1, 3000))
def test_blocks_cover_each_target_once_with_at_most_32_each(target_count):
    blocks = [range(target_count)[block] for block in partition_targets(target_count)]
    assert [target for block in blocks for target in block] == list(range(target_count))
    assert all(1 <= len(block) <= 32 for block in blocks)
