DATASET:
  NAME: "OpenWorldOxfordFlowers"
