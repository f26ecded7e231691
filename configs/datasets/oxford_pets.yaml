DATASET:
  NAME: "OpenWorldOxfordPets"
