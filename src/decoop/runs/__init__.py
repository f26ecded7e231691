"""From a config to a run folder: keys, checkpoints, model files and sweeps."""
