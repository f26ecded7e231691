"""The methods, one to a paper. `training/registry.py` lists them."""
