# Scores the model in --model-dir.
MODEL:
  BACKBONE:
    NAME: "ViT-B/16"

TRAINER:
  OPT:
    TUNED: ""  # the model's trainer; needed only for one of a host's
