"""Plain-text summaries of results, for the terminal and the HTML report."""
