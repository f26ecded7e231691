# The recipe of the DeCoOp authors' code. OPTIM is for the sub-classifiers.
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
  MAX_EPOCH: 100
  LR_SCHEDULER: "cosine_per_batch"
  MOMENTUM: 0.0
  WEIGHT_DECAY: 0.0
  WARMUP_EPOCH: 0

TRAINER:
  DECOOP:
    K: 3  # detectors, and as many sub-classifiers
    N_CTX: 16
    MARGIN: 0.4  # between the entropies of held-out and known images
    DETECTOR_EPOCHS: 50  # of plain SGD at a constant rate
    DETECTOR_LR: 0.002
    PREC: "fp32"  # on a GPU, also fp16, amp or bf16
