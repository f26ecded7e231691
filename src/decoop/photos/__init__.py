"""Images, labels and names as people keep them, and what `predict` writes for people."""
