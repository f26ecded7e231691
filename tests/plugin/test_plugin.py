"""Our side of Dassl's protocols, against a stand-in. tests/hosts/ runs real checkouts."""

import logging
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from yacs.config import CfgNode

import dassl_stand_in
from decoop.config import registry as methods
from decoop.datasets import DATASETS
from decoop.errors import DecoopError
from decoop.plugin import register
from decoop.util.console import log
from support import NAMES, PROJECT, predictions_in, result_in, write_coop_checkpoint


@pytest.fixture
def dassl(monkeypatch):
    fake = dassl_stand_in.make_dassl()
    for module in ("", ".config", ".data", ".data.datasets", ".engine", ".evaluation", ".optim", ".utils"):
        monkeypatch.setitem(sys.modules, f"dassl{module}", fake)
    monkeypatch.setattr(CfgNode, "__setitem__", dict.__setitem__)
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(sys, "path", sys.path[:])
    logging.disable(logging.WARNING)  # as importing Dassl does
    yield fake
    logging.disable(logging.NOTSET)
    for name in [name for name in sys.modules if name.startswith("decoop.plugin.")]:  # they hold this stand-in
        del sys.modules[name], vars(sys.modules["decoop.plugin"])[name.rpartition(".")[2]]
    sys.modules.pop("prograd", None)


@pytest.fixture
def host_cfg(dassl, root, tiny, monkeypatch):
    """As CoOp's train.py builds its config. `in_code` may change it between the files and the command line."""

    def build(*words, flags=(), in_code=lambda cfg: None):
        keys = {"DATASET.NAME": "OpenWorldEuroSAT", "DATASET.ROOT": root, "MODEL.BACKBONE.NAME": tiny}
        words = [*(word for pair in keys.items() if pair[0] not in words for word in pair), *words]
        monkeypatch.setattr(sys, "argv", ["train.py", *flags, *map(str, words)])
        register()
        cfg = dassl.get_cfg_default()
        dassl_stand_in.extend_cfg(cfg)
        cfg.SEED = -1
        in_code(cfg)
        cfg.merge_from_list(list(map(str, words)))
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
    ours = {name: kind.method.__name__ for name, kind in dassl.TRAINER_REGISTRY.items() if name not in hosts}
    # Other tests define methods of their own, which are registered too.
    assert sorted(name for name in ours.values() if name in methods.BUILT_IN) == sorted(methods.BUILT_IN)
    assert [ours[name] for name in ("OpenWorldDePt", "OpenWorldCoOp", "DeCoOp")] == ["DePt", "CoOp", "DeCoOp"]
    assert set(dassl.DATASET_REGISTRY.values()) >= set(DATASETS.values())
    assert all(name.startswith("OpenWorld") for name in dassl.DATASET_REGISTRY)
    assert (dassl._C.TRAINER.DECOOP.K, dassl._C.DATASET.NUM_SHOTS) == (3, -1)


def test_a_hosts_defaults_become_the_papers_recipe_and_its_dataset_is_used(dassl, host_cfg, train, tmp_path):
    def hosts_dataset(cfg):  # with no more than the protocol asks, and its shots in another order
        ours = DATASETS["eurosat"](cfg)
        train_x, test = (
            [SimpleNamespace(impath=i.impath, label=i.label) for i in part] for part in (ours.train_x, ours.test)
        )
        return SimpleNamespace(train_x=train_x[::-1], test=test, val=None, classnames=ours.classnames)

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
    assert all(hosted[key] == alone[key] for key in ("settings", "seed", "data", "content", "dataset"))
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


def test_only_what_the_user_chose_changes_our_recipe(dassl, host_cfg):
    cocoop = dassl.build_trainer(host_cfg("TRAINER.NAME", "OpenWorldCoCoOp")).cfg
    assert (cocoop.options().n_ctx, cocoop.options().ctx_init, cocoop.departures()) == (4, "a photo of a", [])

    def in_code(cfg):
        cfg.OPTIM.MAX_EPOCH = 10  # which is Dassl's default too

    decoop = dassl.build_trainer(host_cfg("TRAINER.NAME", "DeCoOp", in_code=in_code)).cfg
    assert (decoop.departures(), decoop.SEED) == (["OPTIM.MAX_EPOCH 10 (default: 100)"], 1)
    with pytest.raises(DecoopError, match="given twice"):
        dassl.build_trainer(host_cfg("TRAINER.NAME", "DeCoOp", "OPTIM.LR", 0.1, "OPTIM.LR", 0.2))


def test_a_users_method_is_registered_with_its_keys(dassl, host_cfg, tmp_path):
    name = f"{PROJECT}/examples/prograd.py:ProGrad"
    keys = ["TRAINER.NAME", name, "OUTPUT_DIR", "run", "OPTIM.MAX_EPOCH", 2, "TRAINER.PROGRAD.LAMBDA", 0.5]
    dassl.build_trainer(host_cfg(*keys, flags=["--trainer", name])).train()
    result = result_in(tmp_path / "run")
    assert (result["method"], result["settings"]["TRAINER.PROGRAD.LAMBDA"]) == ("ProGrad", 0.5)
    assert "OpenWorldProGrad" in dassl.TRAINER_REGISTRY


def test_a_checkouts_trainer_is_trained_on_the_base_classes_and_wrapped(dassl, host_cfg, train, tmp_path):
    def wrap(wrapper, output, *flags, keys=()):
        words = ["TRAINER.NAME", wrapper, f"TRAINER.{wrapper.upper()}.TUNED", "CoOp", "OUTPUT_DIR", output, *keys]
        dassl.build_trainer(host_cfg(*words, "DATASET.NUM_SHOTS", 4, "OPTIM.MAX_EPOCH", 2, flags=flags)).train()
        return predictions_in(tmp_path / output)

    dassl.TRAINER_REGISTRY.register(dassl_stand_in.CoOp)
    tuned = wrap("OPT", "opt", keys=["DATASET.BASE_CLASSES", "[1, 4]"])
    routed = wrap("DePt", "dept", "--model-dir", "opt")
    results = [result_in(tmp_path / run) for run in ("opt", "dept")]
    assert [run["method"] for run in results] == ["OPT (host's CoOp)", "DePt (host's CoOp)"]
    assert [(run["base_labels"], run["shots"]["counts"]) for run in results] == 2 * [([1, 4], [4, 4])]

    train("OPT", "without_dassl", "--model-dir", "opt/tuned", "--device", "cpu")
    np.testing.assert_allclose(
        predictions_in(tmp_path / "without_dassl")["probability"], tuned["probability"], atol=1e-4
    )
    train("CLIP", "clip", "DATASET.BASE_CLASSES", "[1, 4]")
    zero_shot = predictions_in(tmp_path / "clip")["predicted"]
    assert (tuned["predicted"] != zero_shot).any()
    np.testing.assert_array_equal(routed["predicted"], np.where(zero_shot < 2, tuned["predicted"], zero_shot))
    with pytest.raises(DecoopError, match="does not fit CoOp with this config"):
        wrap("OPT", "other", "--model-dir", "opt", keys=["TRAINER.COOP.N_CTX", 4])


def register_dataset(dassl, name, splits_of):
    """A checkout's dataset. `splits_of` picks train_x, val and test from our EuroSAT."""

    def build(_, cfg):
        train_x, val, test = splits_of(ours := DATASETS["eurosat"](cfg))
        return SimpleNamespace(train_x=train_x, val=val, test=test, classnames=ours.classnames)

    dassl.DATASET_REGISTRY[name] = type(name, (), {"__new__": build})


def test_a_test_only_set_serves_zero_shot_and_is_never_trained_on(dassl, host_cfg, tmp_path):
    def run(trainer, output, *words):
        cfg = host_cfg("TRAINER.NAME", trainer, "DATASET.NAME", "ImageNetV2", "OUTPUT_DIR", output, *words)
        dassl.build_trainer(cfg).train()
        return result_in(tmp_path / output)

    register_dataset(dassl, "ImageNetV2", lambda ours: (ours.test, None, ours.test))
    dassl.TRAINER_REGISTRY.register(dassl_stand_in.CoOp)
    dassl.TRAINER_REGISTRY.register(type("Untrained", (dassl_stand_in.CoOp,), {"get_model_names": lambda _: []}))
    for result in run("OpenWorldCLIP", "ours"), run("OPT", "hosts", "TRAINER.OPT.TUNED", "Untrained"):
        assert (result["dataset"], result["test_images"], result["shots"]) == ("imagenetv2", 24, {})
    for words in (["DeCoOp", "decoop"], ["OPT", "coop", "TRAINER.OPT.TUNED", "CoOp"]):
        with pytest.raises(DecoopError, match="No training image"):
            run(*words)


def test_dassls_test_keys_work_on_a_checkouts_dataset(dassl, host_cfg, tmp_path):
    def run(dataset):
        keys = ["TEST.SPLIT", "val", "TEST.PER_CLASS_RESULT", True, "TEST.COMPUTE_CMAT", True, "DATASET.NUM_SHOTS", 2]
        cfg = host_cfg("TRAINER.NAME", "OpenWorldCLIP", "DATASET.NAME", dataset, "OUTPUT_DIR", dataset, *keys)
        dassl.build_trainer(cfg).train()

    register_dataset(dassl, "Few", lambda ours: (ours.val, ours.train_x, ours.test))  # its val has NUM_SHOTS a class
    run("Few")
    assert result_in(tmp_path / "Few")["test_images"] == 36
    assert (tmp_path / "Few/log.txt").read_text().count("precision:") == 6
    assert torch.load("Few/cmat.pt", weights_only=False).sum() == pytest.approx(6)
    register_dataset(dassl, "ImageNet", lambda ours: (ours.train_x, ours.test, ours.test))
    with pytest.raises(DecoopError, match="no validation split apart from its test images"):
        run("ImageNet")
