# CoCoOp's published recipe, without augmentation.
MODEL:
  BACKBONE:
    NAME: "ViT-B/16"

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 1
    DROP_LAST: True

OPTIM:
  NAME: "sgd"
  LR: 0.002
  MAX_EPOCH: 10
  LR_SCHEDULER: "cosine"
  MOMENTUM: 0.9
  WEIGHT_DECAY: 0.0005
  WARMUP_EPOCH: 1
  WARMUP_TYPE: "constant"
  WARMUP_CONS_LR: 0.00001

TRAINER:
  COCOOP:
    N_CTX: 4
    CTX_INIT: "a photo of a"
    PREC: "fp32"
