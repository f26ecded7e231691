"""One run on a benchmark, and its folder."""
