DATASET:
  NAME: "OpenWorldCaltech101"
