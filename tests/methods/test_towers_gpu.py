"""The recorded steps of the methods that train through the towers."""

import pytest
import safetensors.torch
import torch
from shallow import SHALLOW

from decoop.training import gradients, loop

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

TWO_BATCH_SIZES = ["DATALOADER.TRAIN_X.BATCH_SIZE", 5, "DATALOADER.TRAIN_X.DROP_LAST", False]


def tensors_of(run):
    tensors = safetensors.torch.load_file(f"{run}/model.safetensors")
    return {key: value for key, value in tensors.items() if key.startswith("model.method")}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("trainer", SHALLOW)
def test_replayed_steps_give_the_model_of_computed_ones(train, monkeypatch, trainer, precision):
    recorded, keys = [], ["--precision", precision, *TWO_BATCH_SIZES, *SHALLOW[trainer]]
    monkeypatch.setattr(loop, "Replayed", lambda *own: recorded.append(gradients.Replayed(*own)) or recorded[-1])
    train(trainer, "replayed", *keys)
    assert [tuple(stage.graphs) for stage in recorded] == [(5, 2)]  # of 12 shots
    monkeypatch.setattr(loop, "Replayed", lambda step, state: step)
    train(trainer, "computed", *keys)
    assert tensors_of("replayed")
    torch.testing.assert_close(tensors_of("replayed"), tensors_of("computed"), atol=0, rtol=0)
