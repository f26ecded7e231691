"""From image files to features: decoding, augmentation and the cache."""
