"""What every run needs: its config, its folder, its checkpoints and its model file."""
