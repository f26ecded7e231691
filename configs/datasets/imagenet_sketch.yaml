DATASET:
  NAME: "OpenWorldImageNetSketch"
