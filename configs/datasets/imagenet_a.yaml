DATASET:
  NAME: "OpenWorldImageNetA"
