DATASET:
  NAME: "OpenWorldFGVCAircraft"
