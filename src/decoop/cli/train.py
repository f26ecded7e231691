"""decoop train, which is also train.py."""

import argparse

from decoop.cli import options
from decoop.config.config import Config
from decoop.config.reading import read_yaml
from decoop.datasets import dataset_class, dataset_keys
from decoop.errors import DecoopError
from decoop.util.console import Console, log

CONSOLES = [Console("stdout")]  # as CoOp's train.py


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trainer", help=options.TRAINER_HELP)
    parser.add_argument("--dataset", help=options.DATASET_HELP)
    options.add_root(parser)
    parser.add_argument("--seed", type=int, help="default: 1")
    parser.add_argument("--backbone", help=options.BACKBONE_HELP)
    options.add_device(parser)
    parser.add_argument("--dataset-config-file", metavar="YAML", help="in place of --dataset")
    parser.add_argument("--config-file", metavar="YAML", help="keys to change in the method's own recipe")
    parser.add_argument("--output-dir", metavar="DIR", help="default: a folder under output/")
    parser.add_argument("--eval-only", action="store_true", help="test the model in --model-dir")
    parser.add_argument("--model-dir", metavar="DIR", help="a finished run, a model file, or a run of CoOp's code")
    parser.add_argument("--load-epoch", type=int, metavar="N", help="which of CoOp's checkpoints")
    parser.add_argument("--no-train", action="store_true", help="only check the config and the data, and list the keys")
    parser.add_argument("--resume", metavar="DIR", help="continue that run; one in --output-dir continues by itself")
    options.add_pairs(parser)


def run(args: argparse.Namespace) -> None:
    if args.dataset and args.dataset_config_file:
        raise DecoopError("Give --dataset or --dataset-config-file, not both.")
    files = filter(None, (args.dataset_config_file, args.config_file))
    from_files = {key: value for path in files for key, value in read_yaml(path).items()}
    flags = {
        "TRAINER.NAME": args.trainer,
        "DATASET.ROOT": args.root,
        "SEED": args.seed,
        "MODEL.BACKBONE.NAME": args.backbone,
        "OUTPUT_DIR": args.output_dir,
        "RESUME": args.resume,
    }
    if args.dataset:
        flags |= dataset_keys(args.dataset)
    cfg = Config(options.typed_keys(args, flags), from_files)
    dataset_class(cfg.DATASET.NAME)
    only_test = args.eval_only or (args.model_dir and cfg.takes_a_model)
    if (args.model_dir or args.load_epoch is not None) and not only_test:
        raise DecoopError("--model-dir and --load-epoch go with --eval-only. To continue training, use --resume.")
    from decoop.trainers import Trainer

    trainer = Trainer(cfg)
    if only_test:
        trainer.load_model(args.model_dir, epoch=args.load_epoch)
        trainer.test()
    elif args.no_train:
        trainer.run.training_data()
        log.info("\n".join(f"{key}: {value!r}" for key, value in sorted(cfg.values.items())))
    else:
        trainer.train()
