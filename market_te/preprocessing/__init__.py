"""From events to bins: tick filters, deduplication, trade signing, aggregation, gaps, quality."""
