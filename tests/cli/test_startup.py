"""The modules that the command line loads only on their first use."""

import subprocess
import sys

import open_clip
import pytest

from support import PROJECT, SHORT

DEFERRING = """
import sys
from decoop.cli.startup import shorten_start_and_exit
shorten_start_and_exit()
import open_clip, torch, torchvision
import decoop.api
assert not {"timm", "torch._dynamo"} & sys.modules.keys()
vision = {"timm_model_name": "test_vit", "timm_model_pretrained": False, "image_size": 160}
model = open_clip.CLIP(32, vision, {"width": 32, "heads": 2, "layers": 1})
assert model.encode_image(torch.ones(1, 3, 160, 160)).shape == (1, 32)
assert "timm" in sys.modules and "torch._dynamo" not in sys.modules

from decoop.config.registry import method_class
method_class(sys.argv[1])
class Loss(open_clip.ClipLoss): pass
assert issubclass(Loss, open_clip.ClipLoss) and type(open_clip.ClipLoss) is type
assert isinstance(Loss(), open_clip.ClipLoss) and type(open_clip.ClipLoss()) is open_clip.loss.ClipLoss
assert torchvision.ops.roi_align(torch.ones(1, 1, 4, 4), [torch.tensor([[0.0, 0, 2, 2]])], 1).item() == 1
"""


TRAINING = """
import sys
from decoop.cli.main import main
assert main(sys.argv[1:]) == 0
assert not {"skimage", "timm", "transformers", "torch._dynamo"} & sys.modules.keys()
"""


@pytest.mark.skipif(open_clip.__version__ < "4", reason="before version 4, open_clip imports transformers at once")
def test_a_decoop_run_needs_none_of_them(tiny, root):
    words = ["train", "--trainer", "DeCoOp", "--dataset", "eurosat", "--root", root, "--backbone", tiny]
    words += [*SHORT["DeCoOp"], "DATASET.NUM_SHOTS", 4]
    done = subprocess.run([sys.executable, "-c", TRAINING, *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_slow_modules_wait_and_a_users_code_gets_the_real_ones():
    done = subprocess.run(
        [sys.executable, "-c", DEFERRING, f"{PROJECT}/examples/vpt.py:VPT"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
