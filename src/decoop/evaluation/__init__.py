"""The metrics, and the records of a run that hold them."""
