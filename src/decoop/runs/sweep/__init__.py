"""A grid of runs, and where its jobs execute."""
