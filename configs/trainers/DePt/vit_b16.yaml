# The tuned trainer brings its own recipe.
MODEL:
  BACKBONE:
    NAME: "ViT-B/16"

TRAINER:
  DEPT:
    TUNED: "CoOp"
    DETECTOR: "max"  # compare zero-shot's best base and new probabilities; sum compares their totals
