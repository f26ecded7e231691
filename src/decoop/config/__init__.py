"""Config keys: reading them, checking them, and what they mean for a method."""
