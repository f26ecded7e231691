"""CLIP's image tower and its preprocessing."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from open_clip.transform import PreprocessCfg, image_transform_v2
from open_clip.utils import to_2tuple
from torch import Tensor

from decoop.backbone.towers.layers import autocast
from decoop.backbone.towers.parts import Parts
from decoop.backbone.towers.vits import fast_vit

CPU_BATCH_TOKENS = 800  # so that a layer's output stays in the CPU's cache. In bf16, twice as many fit
CPU_ROUNDING = 2  # raise it with any change to how bf16 or int8 round, which outdates their cached features
GPU_BATCH, GPU_BATCH_PIXELS = 256, 256 * 224 * 224


class ImageTower:
    def __init__(self, visual: Any, parts: Parts) -> None:
        self._visual = visual = parts.with_own_weights(visual)
        self.device, self.dtype = next(visual.parameters()).device, parts.dtype
        preprocessing = PreprocessCfg(**visual.preprocess_cfg)
        height, width = to_2tuple(preprocessing.size)
        self.size = (width, height)
        # The last two steps make a tensor and normalise it, which is faster on a whole batch.
        self.geometry = image_transform_v2(preprocessing, is_train=False).transforms[:-2]
        self.mean = 255 * torch.tensor(preprocessing.mean, device=self.device)
        self.std = 255 * torch.tensor(preprocessing.std, device=self.device)
        self.vit = fast_vit(visual, parts)
        self.blocks = self.vit.blocks if self.vit else []
        self._unpacked = iter(self.blocks)
        self.precision = parts.precision if self.vit else parts.dtype
        self.attention_dtype, self.has_hooks = parts.attention_dtype, parts.hooks.are_any
        cpu_tokens = CPU_BATCH_TOKENS * (2 if self.precision == torch.bfloat16 else 1)
        cpu_batch = max(2, cpu_tokens // self.vit.tokens) if self.vit else 16
        gpu_batch = min(GPU_BATCH, GPU_BATCH_PIXELS // (width * height))
        self.batch_size = cpu_batch if self.device.type == "cpu" else gpu_batch
        # glibc keeps freed blocks up to the largest that it has seen freed, at most 32 MB. Without this one it
        # would hand each layer's activations back to the system, and their page faults take a tenth of the time.
        torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")

    @property
    def arithmetic(self) -> list[object]:
        """What the rounding of the features depends on."""
        kernels = [torch.cuda.get_device_name(self.device), torch.__version__] if self.device.type == "cuda" else []
        if self.device.type == "cpu" and self.precision != torch.float32:
            kernels = [str(self.attention_dtype), str(CPU_ROUNDING)]
        return [str(self.precision), self.device.type, *kernels]

    def as_module(self) -> Any:
        """open_clip's own, with a tuning's weights and none of its hooks. It shares every tensor: only read it."""
        return self._visual

    @torch.no_grad()
    def pack(self) -> None:
        """Layers pack their weights when first used. One token does that now, before several threads need them."""
        for block in self._unpacked:
            token = torch.zeros(1, block.width, device=self.device)
            block.project(block.finish(token, token))

    @torch.no_grad()
    def __call__(self, pixels: np.ndarray) -> Tensor:
        """[batch, height, width, 3] bytes -> unit features [batch, ..., dim], on the CPU."""
        return self.differentiable(torch.from_numpy(pixels)).cpu()

    def differentiable(self, pixels: Tensor) -> Tensor:
        """The same on the device, with a gradient for whatever of a tuning asks for one."""
        x = (pixels.to(self.device) - self.mean) / self.std
        if self.vit:
            features = self.vit(x)
        else:
            with autocast(self.device, self.dtype):
                features = self._visual(x.permute(0, 3, 1, 2))
        return F.normalize(features.float(), dim=-1)
