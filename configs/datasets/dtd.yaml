DATASET:
  NAME: "OpenWorldDescribableTextures"
