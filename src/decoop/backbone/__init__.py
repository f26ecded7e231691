"""Loading CLIP, its two towers, and the embedding cache."""
