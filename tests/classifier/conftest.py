from by_looks import looks_decide  # noqa: F401
