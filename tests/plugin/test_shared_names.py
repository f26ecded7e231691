"""In a checkout that has a MaPLe of its own, that name and its keys are the checkout's."""

import pytest
from plugin.test_plugin import dassl, host_cfg  # noqa: F401
from yacs.config import CfgNode

import dassl_stand_in
from decoop.errors import DecoopError
from support import result_in


class MaPLe(dassl_stand_in.CoOp):
    pass


def define_keys(cfg):
    cfg.TRAINER.MAPLE = CfgNode()
    cfg.TRAINER.MAPLE.N_CTX = 2
    cfg.TRAINER.MAPLE.PROMPT_DEPTH = 12
    cfg.TRAINER.MAPLE.PREC = "fp16"


@pytest.fixture
def run(dassl, host_cfg, tmp_path):  # noqa: F811
    def in_checkout(trainer, *words):
        keys = ["TRAINER.NAME", trainer, "OUTPUT_DIR", "run", "DATASET.NUM_SHOTS", 4, "OPTIM.MAX_EPOCH", 1]
        cfg = host_cfg(*keys, *words, in_code=define_keys)
        dassl.TRAINER_REGISTRY.register(MaPLe)  # the checkout's imports may come after ours are registered
        dassl.build_trainer(cfg).train()
        return result_in(tmp_path / "run")

    return in_checkout


def test_the_plain_name_is_the_checkouts_and_all_its_keys_are_recorded(run):
    result = run("DePt", "TRAINER.DEPT.TUNED", "MaPLe", "TRAINER.MAPLE.PROMPT_DEPTH", 9)  # too deep for ours
    assert result["method"] == "DePt (host's MaPLe)"
    own = {key: value for key, value in result["settings"].items() if ".MAPLE." in key or ".PROMPTSRC." in key}
    assert own == {"TRAINER.MAPLE.N_CTX": 2, "TRAINER.MAPLE.PROMPT_DEPTH": 9, "TRAINER.MAPLE.PREC": "fp16"}


@pytest.mark.parametrize(
    ("words", "title"),
    [
        (["OpenWorldMaPLe"], "MaPLe"),
        (["DePt", "TRAINER.DEPT.TUNED", "OpenWorldMaPLe"], "DePt (MaPLe)"),
        (["SoftDePt", "TRAINER.SOFTDEPT.TUNED", "OpenWorldMaPLe"], "SoftDePt (MaPLe)"),
    ],
)
def test_ours_has_the_prefix(run, words, title):
    result = run(*words, "TRAINER.MAPLE.PROMPT_DEPTH", 2)
    assert (result["method"], result["settings"]["TRAINER.MAPLE.PROMPT_DEPTH"]) == (title, 2)


def test_softdept_does_not_take_ours_for_the_checkouts(run):
    with pytest.raises(DecoopError, match="OpenWorldMaPLe"):
        run("SoftDePt", "TRAINER.SOFTDEPT.TUNED", "MaPLe", "TRAINER.MAPLE.PROMPT_DEPTH", 2)
