import pytest
import safetensors.torch
import torch

from decoop.backbone import precision
from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.config import backbone
from decoop.config.config import Config
from decoop.config.reading import read_yaml
from decoop.configs import CONFIGS
from decoop.methods import BUILT_IN
from support import PROJECT, result_in

# The keys and spellings of a config written for CoOp's repository.
DASSL_RECIPE = """
DATALOADER: {TRAIN_X: {BATCH_SIZE: 5}, TEST: {BATCH_SIZE: 100}, NUM_WORKERS: 8}
INPUT:
  SIZE: (224, 224)
  INTERPOLATION: "bicubic"
  PIXEL_MEAN: [0.48145466, 0.4578275, 0.40821073]
  TRANSFORMS: ["random_resized_crop", "random_flip", "normalize"]
OPTIM: {NAME: sgd, LR: 0.002, LR_SCHEDULER: cosine, WARMUP_EPOCH: 1, WARMUP_TYPE: constant, WARMUP_CONS_LR: 1e-5}
TRAIN: {PRINT_FREQ: 5}
TRAINER: {COOP: {CTX_INIT: a photo of a, PREC: fp16}}
"""


@pytest.fixture
def dassl_recipe(tmp_path):
    (tmp_path / "recipe.yaml").write_text(DASSL_RECIPE)
    return ["--config-file", "recipe.yaml", "USE_CUDA", False]


@pytest.fixture
def views(monkeypatch):
    """The random views that were encoded, and whether from the cache."""
    seen, encode = [], ImageEncoder.__call__

    def spy(self, sources, cached=True):
        seen.extend((view.seed, cached) for view in self.views if view)
        return encode(self, sources, cached=cached)

    monkeypatch.setattr(ImageEncoder, "__call__", spy)
    return seen


@pytest.mark.parametrize("trainer", BUILT_IN)
def test_each_trainer_has_a_script_and_two_configs_with_one_recipe(trainer):
    assert f'loop.sh" {trainer} ' in (PROJECT / "scripts" / trainer.lower() / "main.sh").read_text()
    default = Config({"TRAINER.NAME": trainer}).settings()
    for patch in (16, 32):
        cfg = Config({"TRAINER.NAME": trainer}, read_yaml(CONFIGS / f"trainers/{trainer}/vit_b{patch}.yaml"))
        assert cfg.settings() == default | {"MODEL.BACKBONE.NAME": f"ViT-B/{patch}"}


def test_a_dassl_recipe_is_really_applied(train, dassl_recipe, views, tmp_path):
    out = train("CoOp", "run", *dassl_recipe).out
    settings = result_in(tmp_path / "run")["settings"]
    unsaid = ("OPTIM.MOMENTUM", "OPTIM.WEIGHT_DECAY", "DATALOADER.TRAIN_X.DROP_LAST")
    assert [settings[key] for key in unsaid] == [0.9, 5e-4, True]
    assert views == [("1 0", False), ("1 1", False), ("1 2", False)]
    assert "OPTIM.MOMENTUM 0.9 (default: 0.0)" in out
    assert "This CPU has no fast fp16" in out
    contexts = [safetensors.torch.load_file("run/model.safetensors")["model.method.context"]]
    assert contexts[0].shape == (1, 4, 32)
    for number, change in enumerate(
        [
            ("INPUT.TRANSFORMS", "['normalize']"),
            ("OPTIM.MOMENTUM", 0),
            ("OPTIM.WARMUP_EPOCH", 0),
            ("OPTIM.NAME", "adam"),
        ]
    ):
        train("CoOp", f"run{number}", *dassl_recipe, *change)
        assert not safetensors.torch.load_file(f"run{number}/model.safetensors")["model.method.context"].equal(
            contexts[0]
        )


def test_cached_views_are_encoded_once(train, dassl_recipe, views):
    train("CoOp", "run", *dassl_recipe, "INPUT.CACHED_VIEWS", 2)
    assert views == [("1 0", True), ("1 1", True)]


def test_a_shared_files_other_keys_are_named(train, dassl_recipe):
    assert "ZeroshotCLIP has no use for these keys" in train("ZeroshotCLIP", "run", *dassl_recipe).out


@pytest.mark.parametrize(
    ("trainer", "words", "message"),
    [
        ("Nope", [], "Unknown trainer 'Nope'"),
        ("CLIP", ["--dataset", "mnist"], "Unknown dataset 'mnist'"),
        ("CLIP", ["--dataset", "dtd"], "decoop download dtd"),
        ("CLIP", ["--config-file", "absent.yaml"], "Cannot read the config file"),
        ("CLIP", ["OPTIM.LR", 0.1], "CLIP does not use OPTIM.LR"),
        ("CLIP", ["DATASET.TEMPLATE", "a {}"], "CLIP does not use DATASET.TEMPLATE"),
        ("CLIP", ["DATASET.BASE_RATIO"], "KEY VALUE pairs"),
        ("CLIP", ["DATASET.BASE_RATIO", 2], "from 0 to 1"),
        ("CLIP", ["DATASET.BASE_RATIO", 0.5, "DATASET.SUBSAMPLE_CLASSES", "new"], "must be all"),
        ("CLIP", ["DATASET.BASE_CLASSES", "['dodo']"], "'dodo' in DATASET.BASE_CLASSES"),
        ("CLIP", ["INPUT.SIZE", "(336, 336)"], "was trained with"),
        ("CLIP", ["INPUT.INTERPOLATION", "bilinear"], "was trained with bicubic"),
        ("ZeroshotCLIP", ["DATASET.TEMPLATE", "a photo"], "{} where the class name goes"),
        ("CoOp", ["OPTIM.MAX_EPOCHS", 3], "Did you mean OPTIM.MAX_EPOCH?"),
        ("CoOp", ["OPTIM.MAX_EPOCH", "many"], "it must be a valid integer"),
        ("CoOp", ["OPTIM.LR", "1e30"], "diverged"),
        ("CoOp", ["TRAINER.COOP.CSC", True], "none to give a new class"),
        ("CoOp", ["TRAINER.DECOOP.K", 2], "CoOp does not use TRAINER.DECOOP.K"),
        ("CoOp", ["INPUT.TRANSFORMS", "['cutout', 'normalize']"], "random_resized_crop"),
        ("CoOp", ["DATASET.BASE_FRACTION", 0.1], "at least two classes"),
        ("CoOp", ["--model-dir", "x"], "go with --eval-only"),
        ("CoCoOp", ["TRAINER.COCOOP.N_CTX", 16], "which is 4 tokens"),
        ("DePt", ["TRAINER.DEPT.TUNED", "IVLP"], "decoop dassl"),
        ("OPT", [], "--model-dir"),
        ("CoOp", ["OPTIM.LR", 0.1, "OPTIM.LR", 0.2], "OPTIM.LR is given twice, as 0.1 and as 0.2"),
        ("CoOp", ["OPTIM.LR", "nan"], "finite"),
        ("CoOp", ["OPTIM.SGD_NESTEROV", True], "needs a momentum"),
        ("DeCoOp", ["TRAINER.DECOOP.K", 1], "greater than or equal to 2"),
        ("CLIP", ["--device", "tpu"], "Unknown device"),
    ],
)
def test_bad_input_gets_one_message(train, tmp_path, trainer, words, message):
    train(trainer, "run", *words, fails=message)
    assert not (tmp_path / "run/result.json").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("OPTIM:\n  LR: 0.1\nSEED: 2\nOPTIM:\n  MAX_EPOCH: 3\n", "OPTIM stands 2 times"),
        ("OPTIM:\n  LR: 0.1\n  LR: 0.2\n", "LR stands 2 times"),
        ("OPTIM:\n  LR: 0.1\nOPTIM.LR: 0.2\n", "OPTIM.LR is given twice"),
    ],
)
def test_a_file_that_repeats_itself_is_refused(train, tmp_path, text, message):
    (tmp_path / "twice.yaml").write_text(text)
    train("CoOp", "run", "--config-file", "twice.yaml", fails=message)


def test_no_train_lists_the_keys(train):
    assert "TRAINER.DECOOP.MARGIN: 0.4" in train("DeCoOp", "run", "--no-train").out


def test_ship_takes_its_imagenet_recipe_there_alone():
    def recipe(dataset, **typed):
        cfg = Config({"TRAINER.NAME": "SHIP", "DATASET.NAME": dataset} | typed)
        return cfg.recipe().optimizer, cfg.recipe().lr, cfg.options().generator_epochs, cfg.recipe().epochs

    assert recipe("imagenet") == recipe("ImageNet") == ("adamw", 1e-3, 10, 20)
    assert recipe("imagenet", **{"OPTIM.MAX_EPOCH": 5}) == ("adamw", 1e-3, 10, 5)
    assert recipe("dtd") == ("sgd", 2e-3, 50, 200)


@pytest.mark.parametrize(
    ("device", "typed", "from_files", "expected"),
    [
        ("cuda", {}, {}, torch.float16),
        ("mps", {}, {}, torch.float32),
        ("cpu", {"PRECISION": "fp16"}, {}, torch.float32),
        ("cuda", {"PRECISION": "fp32"}, {"TRAINER.COOP.PREC": "fp16"}, torch.float32),
        ("cuda", {"TRAINER.COOP.PREC": "fp32"}, {}, torch.float32),
    ],
)
def test_half_precision_is_the_default_on_cuda_alone(monkeypatch, device, typed, from_files, expected):
    monkeypatch.setattr(precision, "choose_device", lambda _: torch.device(device))
    monkeypatch.setattr(precision, "load_backbone", lambda name, device, dtype: dtype)
    assert backbone.open_backbone(Config({"TRAINER.NAME": "CoOp"} | typed, from_files), "any") == expected
