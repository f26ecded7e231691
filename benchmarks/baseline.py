"""The work that the DeCoOp authors' code does, written plainly on open_clip in float32."""

from collections.abc import Sequence
from pathlib import Path

import open_clip
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from decoop.backbone.clip import Backbone


class PlainPrompts:
    """All 77 tokens for each name."""

    def __init__(self, clip: Backbone, names: Sequence[str], length: int) -> None:
        self.model = clip.model
        tokens = clip.tokenizer([f"{'X ' * length}{name}." for name in names]).to(clip.device)
        self.words, self.ends = clip.model.token_embedding(tokens), tokens.argmax(dim=1)

    def __call__(self, context: Tensor) -> Tensor:
        """[length, width] -> unit features [names, dim]."""
        x = self.words.clone()
        x[:, 1 : 1 + len(context)] = context
        x = self.model.transformer(x + self.model.positional_embedding, attn_mask=self.model.attn_mask)
        return F.normalize(self.model.ln_final(x)[range(len(x)), self.ends] @ self.model.text_projection, dim=-1)


class Images(Dataset):
    def __init__(self, clip: Backbone, paths: Sequence[Path]) -> None:
        self.paths, self.transform = paths, open_clip.image_transform(clip.preprocessing["size"], is_train=False)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Tensor:
        return self.transform(Image.open(self.paths[index]))


@torch.no_grad()
def encode_files(clip: Backbone, paths: Sequence[Path]) -> Tensor:
    loader = DataLoader(
        Images(clip, paths), 32 if clip.device.type == "cpu" else 256, num_workers=torch.get_num_threads()
    )
    return torch.cat([clip.model.encode_image(batch.to(clip.device), normalize=True).cpu() for batch in loader])
