"""A fitted model: what it holds, where it came from, and its file."""
