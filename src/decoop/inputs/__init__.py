"""What users bring: images, folders, label tables and name lists."""
