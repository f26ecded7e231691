DATASET:
  NAME: "OpenWorldFolder"
