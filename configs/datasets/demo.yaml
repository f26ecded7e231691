DATASET:
  NAME: "OpenWorldDemo"
