"""The classifier for one's own images, and all that serves it alone."""
