# SHIP's published recipe, without augmentation. OPTIM is for the second stage, the prompt.
MODEL:
  BACKBONE:
    NAME: "ViT-B/16"

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 256
    DROP_LAST: False

OPTIM:
  NAME: "sgd"
  LR: 0.002
  MAX_EPOCH: 200
  LR_SCHEDULER: "cosine_over_steps"
  MOMENTUM: 0.0
  WEIGHT_DECAY: 0.0
  WARMUP_EPOCH: 0

TRAINER:
  SHIP:
    N_CTX: 4
    CTX_INIT: "a photo of a"
    GENERATOR_EPOCHS: 50  # of AdamW at a constant rate
    GENERATOR_LR: 0.001
    PREC: "fp32"
