"""The interval arithmetic of processed spans, against sets of integers."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from market_te.store.processed_spans import ProcessedSpans

SPANS = st.tuples(st.integers(0, 30), st.integers(1, 8)).map(lambda span: (span[0], sum(span)))


def list_times(spans):
    return [time for span in spans.spans for time in range(*span)]


@given(st.lists(SPANS, max_size=8), SPANS)
def test_spans_match_set_of_times(added_spans, query):
    spans, times = ProcessedSpans(), set()
    for span in added_spans:
        spans, times = spans.add_span(*span), times | set(range(*span))
    assert list_times(spans) == sorted(times)
    assert all(earlier[1] < later[0] for earlier, later in pairwise(spans.spans))
    assert list_times(spans.remove_before(query[0])) == sorted(times - set(range(query[0])))
    start = next((time for time in range(*query) if time not in times), query[1])
    end = next((time for time in range(start, query[1]) if time in times), query[1])
    assert spans.find_unprocessed_span(*query) == (start, end)
