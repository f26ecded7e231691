# Every key that is not a trainer's own. Where Dassl has the key, the name and meaning are Dassl's.
# A trainer's recipe, trainers/NAME/vit_b16.yaml, is laid over this file, and your options over both.

OUTPUT_DIR: ""  # "" is output/DATASET/TRAINER/BACKBONE_SHOTSshots/seedSEED
RESUME: ""  # an unfinished run to continue from; a run continues from its own folder without this
SEED: 1
USE_CUDA: True  # False keeps to the CPU
VERBOSE: True

DATASET:
  NAME: ""
  ROOT: "data"
  NUM_SHOTS: 16  # training images for each base class; -1 is all
  SUBSAMPLE_CLASSES: "all"  # test on all classes, or on the images and names of base or of new alone
  BASE_FRACTION: -1.0  # share of the classes that are base; -1 is the dataset's own choice, usually half
  BASE_SEED: -1  # 0 or more draws the base classes at random; -1 takes the first labels
  BASE_CLASSES: []  # the base classes by name or label, in place of the two keys above
  BASE_RATIO: -1.0  # share of base images in the test set; -1 keeps every test image
  TEMPLATE: ""  # for ZeroshotCLIP and SoftDePt; "" is the dataset's own

MODEL:
  BACKBONE:
    NAME: "ViT-B/16"

INPUT:
  TRANSFORMS: ["normalize"]  # may add random_resized_crop and random_flip
  RRCROP_SCALE: [0.08, 1.0]
  CACHED_VIEWS: 0  # 0 encodes a fresh view in every epoch; N cycles through N cached views of each image
  # The backbone decides its preprocessing. A config may repeat it here, but not change it.
  SIZE: [224, 224]
  INTERPOLATION: "bicubic"
  PIXEL_MEAN: [0.48145466, 0.4578275, 0.40821073]
  PIXEL_STD: [0.26862954, 0.26130258, 0.27577711]

# A config file that sets OPTIM.NAME replaces the trainer's optimiser whole. What it leaves unsaid
# then has these values, as it would in Dassl.
OPTIM:
  NAME: "adam"  # sgd, adam, amsgrad or adamw
  LR: 0.0003
  MAX_EPOCH: 10
  WEIGHT_DECAY: 0.0005
  MOMENTUM: 0.9
  SGD_NESTEROV: False
  ADAM_BETA1: 0.9
  ADAM_BETA2: 0.999
  # Dassl's single_step, multi_step and cosine; or constant, cosine_over_steps, or cosine_per_batch,
  # whose half-period is MAX_EPOCH steps.
  LR_SCHEDULER: "single_step"
  STEPSIZE: [-1]
  GAMMA: 0.1
  WARMUP_EPOCH: -1
  WARMUP_TYPE: "linear"  # or constant
  WARMUP_CONS_LR: 0.00001
  WARMUP_MIN_LR: 0.00001

DATALOADER:
  TRAIN_X:
    BATCH_SIZE: 32
    DROP_LAST: True  # part of the optimiser's recipe, as above
  # Dassl's configs set the keys from here on. Only NO_TEST changes what a run does.
  TEST:
    BATCH_SIZE: 32
  NUM_WORKERS: 4

TRAIN:
  PRINT_FREQ: 10
  CHECKPOINT_FREQ: 0

TEST:
  EVALUATOR: "Classification"  # or OPT; these trainers report the OPT metrics under either name
  NO_TEST: False  # True stops when the model is saved

TRAINER:
  NAME: ""
