"""A pretrained model: loading it, its two towers, and the embeddings of image files."""
