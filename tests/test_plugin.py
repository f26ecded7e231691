"""Our side of Dassl's protocols, against a stand-in. tests/hosts/ runs real checkouts."""

import logging
import sys
from types import SimpleNamespace

import pytest
import torch
from yacs.config import CfgNode

from decoop.console import log
from decoop.datasets import DATASETS
from decoop.errors import DecoopError
from decoop.plugin import register
from decoop.runs import hosting
from decoop.runs.config import nested
from decoop.trainers import TRAINERS, trainer_class
from support import NAMES, result_in, write_coop_checkpoint

DASSL_DEFAULTS = {
    **{"SEED": -1, "OUTPUT_DIR": "./output", "DATASET.NUM_SHOTS": -1, "DATASET.ROOT": "", "INPUT.TRANSFORMS": ()},
    **{
        "INPUT.INTERPOLATION": "bilinear",
        "MODEL.BACKBONE.NAME": "",
        "OPTIM.STAGED_LR": False,
        "TRAINER.MCD.N_STEP_F": 4,
    },
}


class Registry(dict):
    def register(self, kind):
        assert kind.__name__ not in self
        self[kind.__name__] = kind

    def registered_names(self):
        return list(self)


@pytest.fixture
def dassl(monkeypatch):
    """One namespace that stands for every module of Dassl."""
    config, fake = CfgNode(nested(DASSL_DEFAULTS)), SimpleNamespace(__path__=[], __spec__=None)
    vars(fake).update(
        {f"{kind}_REGISTRY": Registry() for kind in ("TRAINER", "DATASET", "EVALUATOR")},
        _C=config,
        get_cfg_default=config.clone,
        build_dataset=lambda cfg: fake.DATASET_REGISTRY[cfg.DATASET.NAME](cfg),
        build_trainer=lambda cfg: fake.TRAINER_REGISTRY[cfg.TRAINER.NAME](cfg),
        set_random_seed=torch.manual_seed,
        _BaseWarmupScheduler=type("Warmup", (), {}),
        **dict.fromkeys(("defaults", "lr_scheduler", "data_manager"), fake),
    )
    for module in ("", ".config", ".data", ".data.datasets", ".engine", ".evaluation", ".optim", ".utils"):
        monkeypatch.setitem(sys.modules, f"dassl{module}", fake)
    monkeypatch.setattr(hosting.current, "host_class", hosting.Host)
    monkeypatch.setattr(log, "handlers", [])
    logging.disable(logging.WARNING)  # as importing Dassl does
    yield fake
    logging.disable(logging.NOTSET)
    for name in ("compatibility", "registries", "host", "host_trainer"):  # they hold this stand-in
        sys.modules.pop(f"decoop.plugin.{name}", None)
        vars(sys.modules["decoop.plugin"]).pop(name, None)


@pytest.fixture
def host_cfg(dassl, root, tiny, monkeypatch):
    def build(*pairs, flags=()):
        register()
        pairs = [
            "DATASET.NAME",
            "OpenWorldEuroSAT",
            "DATASET.ROOT",
            str(root),
            "MODEL.BACKBONE.NAME",
            tiny,
            *map(str, pairs),
        ]
        monkeypatch.setattr(sys, "argv", ["train.py", *flags, *pairs])
        cfg = dassl.get_cfg_default()
        cfg.merge_from_list(pairs)
        cfg.freeze()
        return cfg

    return build


def test_without_dassl_it_says_what_is_missing(monkeypatch, decoop, tmp_path):
    monkeypatch.setitem(sys.modules, "dassl", None)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "argv", [])
    (tmp_path / "train.py").touch()
    decoop("dassl", "train.py", "--trainer", "DeCoOp", fails="Dassl is not installed")


def test_registering_twice_replaces_nothing(dassl):
    hosts = {name: type(name, (), {}) for name in ("CoOp", "DePt")}
    dassl.TRAINER_REGISTRY.update(hosts)
    register()
    register()
    assert hosts.items() <= dassl.TRAINER_REGISTRY.items()
    assert issubclass(dassl.TRAINER_REGISTRY["OpenWorldDePt"], trainer_class("DePt"))
    assert {trainer_class(name) for name in TRAINERS if name != "DePt"} <= set(dassl.TRAINER_REGISTRY.values())
    assert set(dassl.DATASET_REGISTRY.values()) == set(DATASETS.values())
    assert all(name.startswith("OpenWorld") for name in dassl.DATASET_REGISTRY)
    assert (dassl._C.TRAINER.DECOOP.K, dassl._C.DATASET.NUM_SHOTS) == (3, -1)


def test_a_hosts_defaults_become_the_papers_recipe_and_its_dataset_is_used(dassl, host_cfg, train, tmp_path):
    def hosts_dataset(cfg):  # with no more than the protocol asks, and its shots in another order
        ours = DATASETS["eurosat"](cfg)
        train_x, test = (
            [SimpleNamespace(impath=i.impath, label=i.label) for i in part] for part in (ours.train_x, ours.test)
        )
        return SimpleNamespace(train_x=train_x[::-1], test=test, classnames=ours.classnames)

    train("DeCoOp", "alone", "--seed", 0, "OPTIM.MAX_EPOCH", 10)
    dassl.DATASET_REGISTRY["EuroSAT"] = type("EuroSAT", (), {"__new__": lambda _, cfg: hosts_dataset(cfg)})
    keys = [
        "OPTIM.MAX_EPOCH",
        10,
        "TRAINER.DECOOP.DETECTOR_EPOCHS",
        3,
        "DATASET.NUM_SHOTS",
        4,
        "DATASET.NAME",
        "EuroSAT",
    ]
    dassl.build_trainer(
        host_cfg("TRAINER.NAME", "DeCoOp", "OUTPUT_DIR", "hosted", *keys, flags=["--seed", "0"])
    ).train()
    alone, hosted = result_in(tmp_path / "alone"), result_in(tmp_path / "hosted")
    assert all(hosted[key] == alone[key] for key in ("settings", "seed", "data", "dataset"))
    assert "=> result" in (tmp_path / "hosted/log.txt").read_text()
    assert hosted["metrics"] == pytest.approx(alone["metrics"], abs=1e-3)


def test_a_dassl_option_that_we_cannot_honour_is_refused(dassl, host_cfg):
    with pytest.raises(DecoopError, match=r"OPTIM\.STAGED_LR"):
        dassl.build_trainer(host_cfg("TRAINER.NAME", "DeCoOp", "OPTIM.STAGED_LR", True))


def test_decoop_dassl_runs_the_script_as_python_would(dassl, decoop, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "argv", [])
    (tmp_path / "host").mkdir()
    (tmp_path / "host/train.py").write_text(
        "import sys, dassl; print(__name__, sys.argv[1:], sys.path[0], dassl._C.TRAINER.DECOOP.K)"
    )
    assert (
        decoop("dassl", "host/train.py", "--seed", 1, "-h").out
        == f"__main__ ['--seed', '1', '-h'] {tmp_path / 'host'} 3\n"
    )


def test_the_evaluator_takes_the_split_from_the_checkpoint_or_refuses(dassl, host_cfg, tiny_clip, tmp_path):
    def evaluator(*pairs, flags=()):
        cfg = host_cfg(*pairs, flags=flags)
        return dassl.EVALUATOR_REGISTRY["OPT"](cfg, lab2cname=dict(enumerate(NAMES)))

    for run, names in (("base", NAMES[:3]), ("all", NAMES)):
        write_coop_checkpoint(tmp_path / run, tiny_clip, torch.zeros(4, 32), names)
    accepted = evaluator(flags=["--eval-only", "--model-dir", "base"])
    accepted.reset()
    accepted.process(torch.tensor([[2.0, 0, 0, 3, 0, 0], [0, 0, 0, 0, 1, 0]]), torch.tensor([0, 4]))
    assert list(accepted.evaluate().items())[:3] == [("accuracy", 50), ("base", 100), ("new", 100)]
    for pairs, flags, reason in [
        ([], [], "trains on every class"),
        (["DATASET.SUBSAMPLE_CLASSES", "base"], [], "only the base classes"),
        ([], ["--eval-only", "--model-dir", "all"], "trained on 6 classes"),
        (["DATASET.BASE_FRACTION", 0.3], ["--eval-only", "--model-dir", "base"], "does not follow"),
    ]:
        with pytest.raises(DecoopError, match=reason):
            evaluator(*pairs, flags=flags)
