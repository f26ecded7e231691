DATASET:
  NAME: "OpenWorldImageNet"
