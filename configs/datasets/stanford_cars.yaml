DATASET:
  NAME: "OpenWorldStanfordCars"
