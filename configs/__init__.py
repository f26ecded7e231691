"""Packaged YAML: shared defaults, one file per dataset, and each trainer's recipe."""
