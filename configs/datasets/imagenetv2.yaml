DATASET:
  NAME: "OpenWorldImageNetV2"
