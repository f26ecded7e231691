"""The user's own images: finding them, their labels, and showing what was predicted."""
