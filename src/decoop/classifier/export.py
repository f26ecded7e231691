"""A fitted model as one ONNX file, from pixels to answers. docs/guide/export.md describes the file."""

import contextlib
import copy
import dataclasses
import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from decoop.backbone.towers.image import ImageTower
from decoop.classifier.fitted import Fitted
from decoop.classifier.shrinking import shrink
from decoop.errors import DecoopError
from decoop.inputs.reading import Reading
from decoop.methods.cocoop import CoCoOp
from decoop.model.listed import LISTED
from decoop.model.model import Model
from decoop.training.vectors import is_plain
from decoop.util.extras import require
from decoop.util.outputs import ONNX

OPSET = 18  # the one that torch's exporter is written in
MAX_BYTES = 2**31 - 1  # of a protobuf message
TOLERANCE = 2e-3  # rounding in the features is multiplied by CLIP's logit scale of about 100
LEAST_COSINE = 0.99  # between the embeddings of a small file and the exact ones
TESTED_TORCH = "2.14"  # 2.6 cannot trace attention for a batch of any size
PACKAGES = ("onnx", "onnxscript", "onnxruntime")


@torch.no_grad()
def write_onnx(fitted: Fitted, path: Path, small: bool = False) -> None:
    """Only once onnxruntime has given torch's answers with the file's content."""
    for package in PACKAGES:
        require(package, "onnx", "Exporting")
    ONNX.check(path)
    fitted = dataclasses.replace(fitted, hardware={"DEVICE": "cpu", "PRECISION": "fp32"})
    model, tower = fitted.model, fitted.clip.images
    if not is_plain(fitted.vectors.passes, fitted.clip):
        raise DecoopError(
            f"This {model.trainer} model cannot be exported: its method changes the image tower or views each image "
            "several times, and the file would hold open_clip's own tower. A model that was fitted with --adapt can be."
        )
    _refuse_what_cannot_work(model, tower)
    network, probes = _Network(fitted), _probes(tower.size)
    features = tower(probes)
    proto = _convert(network, probes[:2], list(network.answers(features)), model.trainer)
    if small:
        shrink(proto.graph, "embedding")
    description = {"labels": sorted(model.labels), **_preprocessing(tower, model.reading)}
    proto.metadata_props.add(key="decoop", value=json.dumps(description))
    proto.metadata_props.add(key="generator", value=ONNX.mark)  # last, where `ONNX.check` looks for it
    _refuse_size(sum(len(tensor.raw_data) for tensor in proto.graph.initializer))
    content = proto.SerializeToString()
    del proto
    found = _run(content, probes)
    _check(found, network.answers(_rounded(features, found["embedding"]) if small else features))
    ONNX.write(path, content)


class _Network(nn.Module):
    """It runs open_clip's own layers, because the packed ones of `ImageTower` have no ONNX form."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__()
        tower = fitted.clip.images
        # An adapted tower holds plain tensors where the exporter wants parameters. The copy shares their memory.
        visual = tower.as_module()
        parameters = {id(own): nn.Parameter(own.detach(), requires_grad=False) for own in visual.parameters()}
        self.visual, self.pixel_mean, self.pixel_std = copy.deepcopy(visual, parameters), tower.mean, tower.std
        self.score, self.score_listed = fitted.scorer, fitted.listed_scorer
        self.columns = torch.from_numpy(fitted.columns)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        features = self.visual(((pixels.float() - self.pixel_mean) / self.pixel_std).permute(0, 3, 1, 2))
        return tuple(self.answers(F.normalize(features, dim=-1)).values())

    def answers(self, features: Tensor) -> dict[str, Tensor]:
        log_probs, base_score = self.score(features)
        probabilities = log_probs.exp()[:, self.columns]
        answers = {"label": probabilities.argmax(dim=1), "probabilities": probabilities, "base_score": base_score}
        if self.score_listed:
            answers["listed_score"] = self.score_listed(features)
            answers["label"] = answers["label"].where(answers["listed_score"] >= LISTED, -1)
        return answers | {"embedding": features}


def _refuse_what_cannot_work(model: Model, tower: ImageTower) -> None:
    if model.method.needs_whole_batch:
        raise DecoopError(
            "A transductive model cannot be exported: its answer for one image depends on all the others. Fit it "
            "again without that setting."
        )
    if isinstance(model.tuned.method, CoCoOp):
        raise DecoopError(
            "CoCoOp cannot be exported: it runs the text tower again for every image. Fit with another --trainer."
        )
    mode, (width, height) = _resize_mode(tower), tower.size
    if mode not in ("squash", "shortest") or width != height:
        raise DecoopError(
            f"{model.backbone} cannot be exported: it resizes to {width} x {height} in the mode {mode!r}, and the "
            "file can describe only cropping or stretching to a square."
        )
    _refuse_size(sum(parameter.nbytes for parameter in tower.as_module().parameters()))


def _refuse_size(weights: int) -> None:
    if weights > 0.99 * MAX_BYTES:  # the rest is for the graph and the labels
        raise DecoopError(
            f"This model cannot be exported: its weights take {weights / 1e9:.1f} GB, and one ONNX file holds "
            f"{MAX_BYTES / 1e9:.1f} GB. Fit with a smaller --backbone."
        )


def _resize_mode(tower: ImageTower) -> str:
    return tower.as_module().preprocess_cfg.get("resize_mode") or "shortest"


def _preprocessing(tower: ImageTower, reading: Reading) -> dict[str, Any]:
    is_bilinear = tower.as_module().preprocess_cfg.get("interpolation") == "bilinear"
    crops = _resize_mode(tower) == "shortest"
    return {
        "size": tower.size[0],
        "crop": crops,
        "filter": "BILINEAR" if is_bilinear else "BICUBIC",
        "longest_cropped": reading.longest_cropped if crops else None,
        "to_srgb": reading.true_colours,
    }


def _probes(size: tuple[int, int]) -> np.ndarray:
    """[4, height, width, 3] bytes: random pictures, from a few blots to fine grain."""
    rng = np.random.default_rng(0)
    blots = (rng.integers(256, size=(side, side, 3), dtype=np.uint8) for side in (2, 5, 16, 64))
    return np.stack([np.asarray(Image.fromarray(pixels).resize(size)) for pixels in blots])


def _convert(network: _Network, pixels: np.ndarray, outputs: Sequence[str], trainer: str) -> Any:
    try:
        with _quietly():
            program = torch.onnx.export(
                network.eval(),
                (torch.from_numpy(pixels),),
                input_names=["pixels"],
                output_names=outputs,
                dynamic_shapes=[{0: torch.export.Dim("images")}],
                dynamo=True,
                opset_version=OPSET,
                verbose=False,
            )
    except Exception as error:  # torch and the packages under its exporter each raise their own
        reason = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        advice = f" Upgrade torch to {TESTED_TORCH}." if torch.__version__ < TESTED_TORCH else ""
        raise DecoopError(
            f"This {trainer} model cannot be exported: torch cannot write its computation as ONNX ({reason}).{advice}"
        ) from error
    assert program
    graph_input: Any = program.model.graph.inputs[0]
    if isinstance(graph_input.shape[0], int):
        raise DecoopError(
            f"This {trainer} model cannot be exported: its scorer fixes the number of images, as `len(features)` "
            "does. `features.shape[0]` leaves it open."
        )
    for node in program.model.graph:
        node.metadata_props.clear()  # its stack trace names folders of this computer
    return program.model_proto


def _run(content: bytes, probes: np.ndarray) -> dict[str, np.ndarray]:
    """In batches of other sizes than the traced one."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4  # 4: it raises its errors
    try:
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        parts = [session.run(None, {"pixels": batch}) for batch in (probes[:1], probes[1:])]
    except Exception as error:  # onnxruntime's errors have no base class of their own
        raise DecoopError(f"This model cannot be exported: onnxruntime cannot run the result ({error}).") from error
    return {output.name: np.concatenate(own) for output, *own in zip(session.get_outputs(), *parts, strict=True)}


def _rounded(exact: Tensor, embeddings: np.ndarray) -> Tensor:
    """A small file's own embeddings, if they are close enough for its other answers to be checked on them."""
    rounded = torch.from_numpy(embeddings)
    if not (cosine := F.cosine_similarity(rounded, exact).min()) >= LEAST_COSINE:
        raise DecoopError(
            f"This model cannot be exported small: its embeddings would have a cosine of {cosine:.3f} with the exact "
            "ones. Export it at its full size."
        )
    return rounded


def _check(found: dict[str, np.ndarray], expected: dict[str, Tensor]) -> None:
    for name, wanted in expected.items():
        if found[name].shape != wanted.shape or not np.allclose(found[name], wanted.numpy(), rtol=0, atol=TOLERANCE):
            raise DecoopError(f"This model cannot be exported: onnxruntime's {name} would differ from torch's.")


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's warnings are about its own workings, and the result is checked afterwards."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
