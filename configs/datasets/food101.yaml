DATASET:
  NAME: "OpenWorldFood101"
