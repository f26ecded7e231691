"""One method per file: tensors in, tensors out."""
