# CoOp as the DeCoOp authors train it, without augmentation. They give no epoch count: 200 is CoOp's.
MODEL:
  BACKBONE:
    NAME: "ViT-B/16"

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 32
    DROP_LAST: False

OPTIM:
  NAME: "sgd"
  LR: 0.002
  MAX_EPOCH: 200
  LR_SCHEDULER: "cosine_per_batch"
  MOMENTUM: 0.0
  WEIGHT_DECAY: 0.0
  WARMUP_EPOCH: 0

TRAINER:
  COOP:
    N_CTX: 16
    CTX_INIT: ""  # words to start from, which then set the length
    CLASS_TOKEN_POSITION: "end"  # or middle or front
    CSC: False  # class-specific context cannot name new classes, and is refused
    PREC: "fp32"
