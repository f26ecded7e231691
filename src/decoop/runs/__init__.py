"""One run, its folder, sweeps of many, and where those execute."""
