"""A stand-in for Dassl and for a checkout's CoOp, with as much of their protocols as the plugin relies on."""

from pathlib import Path
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from yacs.config import CfgNode

from decoop.backbone.clip import load_backbone
from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.inputs.reading import Reading
from support import plain_text_features, prompt_vectors

DEFAULTS = {
    "SEED": -1,
    "OUTPUT_DIR": "./output",
    "DATASET": {"NUM_SHOTS": -1, "ROOT": ""},
    "INPUT": {"TRANSFORMS": (), "INTERPOLATION": "bilinear"},
    "MODEL": {"BACKBONE": {"NAME": ""}},
    "OPTIM": {"NAME": "adam", "MAX_EPOCH": 10, "LR": 0.0003, "STAGED_LR": False},
    "TEST": {"SPLIT": "test", "FINAL_MODEL": "last_step"},
    "TRAINER": {"MCD": {"N_STEP_F": 4}},
}


class Registry(dict):
    def register(self, kind):
        assert kind.__name__ not in self
        self[kind.__name__] = kind

    def registered_names(self):
        return list(self)


def make_dassl():
    """One namespace that stands for every module of Dassl."""
    config, dassl = CfgNode(DEFAULTS), SimpleNamespace(__path__=[], __spec__=None)
    vars(dassl).update(
        {f"{kind}_REGISTRY": Registry() for kind in ("TRAINER", "DATASET", "EVALUATOR")},
        _C=config,
        get_cfg_default=config.clone,
        build_dataset=lambda cfg: dassl.DATASET_REGISTRY[cfg.DATASET.NAME](cfg),
        build_trainer=lambda cfg: dassl.TRAINER_REGISTRY[cfg.TRAINER.NAME](cfg),
        set_random_seed=torch.manual_seed,
        _BaseWarmupScheduler=type("Warmup", (), {}),
        **dict.fromkeys(("defaults", "lr_scheduler"), dassl),
    )
    return dassl


def extend_cfg(cfg):
    """As CoOp's train.py has it."""
    for section in ("COOP", "COCOOP"):
        cfg.TRAINER[section] = CfgNode()
        cfg.TRAINER[section].N_CTX = 16
        cfg.TRAINER[section].CTX_INIT = ""
        cfg.TRAINER[section].PREC = "fp16"
    cfg.TRAINER.COOP.CSC = False
    cfg.DATASET.SUBSAMPLE_CLASSES = "all"


class CoOp:
    def __init__(self, cfg):
        self.cfg, self.clip = cfg, load_backbone(cfg.MODEL.BACKBONE.NAME, torch.device("cpu"))
        self.build_data_loader()
        assert not self.cfg.DATASET.NAME.endswith("Task")  # trainers choose their templates by this name
        learner, length = torch.nn.Module(), cfg.TRAINER.COOP.N_CTX
        learner.ctx = torch.nn.Parameter(0.02 * torch.randn(length, 32))
        _, vectors = prompt_vectors(self.clip, self.dataset.classnames, length)
        learner.register_buffer("token_prefix", vectors[:, :1])
        learner.register_buffer("token_suffix", vectors[:, 1 + length :])
        self._models = {"prompt_learner": learner}

    def build_data_loader(self):
        import dassl

        self.dataset = dassl.build_dataset(self.cfg)
        self.num_classes = self.dataset.num_classes

    def get_model_names(self):
        return list(self._models)

    def logits(self, items):
        features = ImageEncoder(self.clip, Reading(as_displayed=False))([item.impath for item in items])
        texts = plain_text_features(self.clip, self._models["prompt_learner"].ctx, self.dataset.classnames)
        return 100 * features @ texts.T, torch.tensor([item.label for item in items])

    def train(self):
        learner, epochs = self._models["prompt_learner"], self.cfg.OPTIM.MAX_EPOCH
        for _ in range(epochs):
            learner.ctx.data -= (
                0.002 * torch.autograd.grad(F.cross_entropy(*self.logits(self.dataset.train_x)), learner.ctx)[0]
            )
        folder = Path(self.cfg.OUTPUT_DIR) / "prompt_learner"
        folder.mkdir(parents=True)
        torch.save({"state_dict": learner.state_dict()}, folder / f"model.pth.tar-{epochs}")

    def load_model(self, directory, epoch):
        state = torch.load(Path(directory) / "prompt_learner" / f"model.pth.tar-{epoch}")["state_dict"]
        self._models["prompt_learner"].ctx.data = state["ctx"]

    @torch.no_grad()
    def test(self):
        self.evaluator.reset()
        self.evaluator.process(*self.logits(self.dataset.test))
        return self.evaluator.evaluate()
