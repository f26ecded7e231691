import logging

import pytest
import torch

from decoop.backbone import devices
from decoop.backbone.devices import choose_device, describe_device
from decoop.errors import DecoopError
from decoop.training.detectors import DetectorLogits
from decoop.util.console import Console, logging_to

DEFAULT_WHEEL = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"  # of torch 2.14


@pytest.fixture
def gpus(monkeypatch):
    def pretend(count, card=(9, 0), built=DEFAULT_WHEEL):
        monkeypatch.setattr(torch.cuda, "get_arch_list", built.split)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: card)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "NVIDIA H100")
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)

    return pretend


def test_a_gpu_is_chosen_and_named(gpus):
    gpus(2)
    names = [describe_device(choose_device(wanted)) for wanted in ("", "cuda:1", "cpu")]
    assert names == ["cuda (NVIDIA H100)", "cuda:1 (NVIDIA H100)", "cpu"]


@pytest.mark.parametrize(
    ("wanted", "message"), [("cuda:2", "sees 2 GPU"), ("mps", "needs a Mac"), ("gpu", "Unknown"), ("meta", "Unknown")]
)
def test_a_device_that_is_not_there_is_refused(gpus, wanted, message):
    gpus(2)
    with pytest.raises(DecoopError, match=message):
        choose_device(wanted)


@pytest.mark.parametrize(("has_cuda", "reason"), [(False, "built without CUDA"), (True, "driver is too old")])
def test_a_card_that_torch_cannot_use_is_mentioned_once(gpus, monkeypatch, tmp_path, capsys, has_cuda, reason):
    def fail():
        raise RuntimeError("The driver is too old.")

    def warnings():
        with logging_to(Console("stderr", logging.WARNING)):
            assert choose_device().type == choose_device().type == "cpu"
        return capsys.readouterr().err

    gpus(0)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: has_cuda)
    monkeypatch.setattr(torch.cuda, "init", fail)
    monkeypatch.setattr(devices, "DEVICE_FILES", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    devices._warn_of_unused_card.cache_clear()
    assert not warnings()
    (tmp_path / "nvidia0").touch()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # hidden on purpose
    assert not warnings()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert warnings().count(reason) == 1
    with pytest.raises(DecoopError, match=reason):
        choose_device("cuda")


@pytest.mark.parametrize(
    ("card", "built"),
    [
        ((8, 9), DEFAULT_WHEEL),
        ((12, 1), DEFAULT_WHEEL),
        ((6, 1), "sm_50 sm_60 sm_70"),
        ((9, 0), "sm_90a"),
        ((12, 0), "sm_90 compute_90"),
        ((9, 4), "gfx90a gfx942"),
    ],
)
def test_a_card_that_torch_has_kernels_for(gpus, card, built):
    gpus(1, card, built)
    assert choose_device().type == choose_device("cuda").type == "cuda"


@pytest.mark.parametrize(
    ("card", "built"), [((7, 0), DEFAULT_WHEEL), ((6, 1), DEFAULT_WHEEL), ((12, 0), "sm_80 sm_90")]
)
def test_a_card_that_torch_has_no_kernels_for(gpus, capsys, card, built):
    gpus(1, card, built)
    with logging_to(Console("stderr", logging.WARNING)):
        assert choose_device().type == "cpu"
    assert "has no kernels for the NVIDIA" in capsys.readouterr().err
    with pytest.raises(DecoopError, match=f"compute capability {card[0]}.{card[1]}"):
        choose_device("cuda")


def test_the_detectors_need_no_kernel_that_apples_gpu_lacks(tiny_clip):
    contexts = torch.zeros(2, 4, 32, device=tiny_clip.device, requires_grad=True)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        DetectorLogits(tiny_clip, list("abcd"), contexts)(contexts.new_ones(3, 32)).sum().backward()
    used = {event.name for event in profile.events()}
    assert "aten::scatter" in used and not used & {"aten::index_copy", "aten::index_copy_"}
