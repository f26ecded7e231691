"""What a method is written with: its base class, its data, the training loop, recipes and prompts."""
