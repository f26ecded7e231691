DATASET:
  NAME: "OpenWorldEuroSAT"
