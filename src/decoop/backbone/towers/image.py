"""CLIP's image tower and its preprocessing."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from open_clip.transform import PreprocessCfg, image_transform_v2
from open_clip.utils import to_2tuple
from torch import Tensor

from decoop.backbone.towers.layers import autocast
from decoop.backbone.towers.vits import fast_vit

CPU_BATCH_TOKENS = 800
GPU_BATCH, GPU_BATCH_PIXELS = 256, 256 * 224 * 224


class ImageTower:
    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        visual = model.visual
        self.model, self.device, self.dtype = model, model.logit_scale.device, dtype
        preprocessing = PreprocessCfg(**visual.preprocess_cfg)
        height, width = to_2tuple(preprocessing.size)
        self.size = (width, height)
        # The last two steps make a tensor and normalise it, which is faster on a whole batch.
        self.geometry = image_transform_v2(preprocessing, is_train=False).transforms[:-2]
        self.mean = 255 * torch.tensor(preprocessing.mean, device=self.device)
        self.std = 255 * torch.tensor(preprocessing.std, device=self.device)
        self.vit = fast_vit(visual, dtype)
        cpu_batch = max(2, CPU_BATCH_TOKENS // self.vit.tokens) if self.vit else 16
        gpu_batch = min(GPU_BATCH, GPU_BATCH_PIXELS // (width * height))
        self.batch_size = cpu_batch if self.device.type == "cpu" else gpu_batch

    @property
    def arithmetic(self) -> list[object]:
        """What the rounding of the features depends on."""
        kernels = [torch.cuda.get_device_name(self.device), torch.__version__] if self.device.type == "cuda" else []
        return [str(self.dtype), self.device.type, *kernels]

    @torch.no_grad()
    def __call__(self, pixels: np.ndarray) -> Tensor:
        """[batch, height, width, 3] bytes -> unit features [batch, dim], on the CPU."""
        return self.differentiable(pixels).cpu()

    def differentiable(self, pixels: np.ndarray) -> Tensor:
        """The same on the device, with a gradient for those of the tower's LayerNorms that ask for one."""
        x = (torch.from_numpy(pixels).to(self.device) - self.mean) / self.std
        if self.vit:
            features = self.vit(x)
        else:
            with autocast(self.device, self.dtype):
                features = self.model.encode_image(x.permute(0, 3, 1, 2))
        return F.normalize(features.float(), dim=-1)
