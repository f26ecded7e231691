MODEL:
  BACKBONE:
    NAME: "ViT-B/16"

TRAINER:
  SOFTDEPT:
    TRANSDUCTIVE: False  # True also learns from the unlabelled test batch, and is reported apart
