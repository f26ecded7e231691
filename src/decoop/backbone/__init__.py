"""CLIP: loading, the image tower, the prompt text tower and the embedding cache."""
