DATASET:
  NAME: "OpenWorldImageNetR"
