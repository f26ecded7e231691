DATASET:
  NAME: "OpenWorldEmbeddings"
