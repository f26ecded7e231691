"""Metrics, run records, tables and figures. Nothing here imports torch."""
