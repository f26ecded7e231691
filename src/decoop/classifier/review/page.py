"""Collects predictions as they pass, and writes one self-contained page of those most worth labelling."""

import base64
import hashlib
import heapq
import io
import json
import os
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import numpy as np
import xxhash

from decoop.classifier.review.order import labelling_order
from decoop.errors import DecoopError
from decoop.inputs.content import content_keys
from decoop.inputs.images import read_image
from decoop.inputs.names import NONE_OF_THESE
from decoop.inputs.tables import path_cell
from decoop.model.provenance import Provenance, image_digests
from decoop.util.files import digest
from decoop.util.outputs import PAGE
from decoop.util.tabular import printable

SHOWN = 200
CANDIDATES = 2000  # a larger inbox is sampled
CHOICES = 3
THUMBNAIL = 320


class Candidate(NamedTuple):
    path: Path
    embedding: np.ndarray
    choices: list[tuple[str, float]]  # labels and their probabilities, the best first
    is_listed: bool


class ReviewPage:
    """Its memory and its file are bounded, however many images pass."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels, self.total = list(labels), 0
        self.sample: list[tuple[int, int, Candidate]] = []  # a heap of the paths with the largest hashes

    def add(self, path: Path, embedding: np.ndarray, probabilities: np.ndarray, is_listed: bool) -> None:
        self.total += 1
        best = (-probabilities).argsort(kind="stable")[:CHOICES]
        choices = [(self.labels[label], float(probabilities[label])) for label in best]
        # The copy lets go of the batch that the embedding is a row of.
        entry = (
            xxhash.xxh3_64_intdigest(bytes(path)),
            self.total,
            Candidate(path, embedding.copy(), choices, is_listed),
        )
        (heapq.heappush if len(self.sample) < CANDIDATES else heapq.heappushpop)(self.sample, entry)

    def save(self, target: Path, provenance: Provenance) -> int:
        """Returns how many images it shows. It leaves out copies, and what the model was fitted on."""
        sample = [candidate for *_, candidate in sorted(self.sample)]
        paths = [candidate.path for candidate in sample]
        known = provenance.trained_on(image_digests(paths))
        fresh = {
            key: candidate
            for candidate, key, is_known in zip(sample, content_keys(paths), known, strict=True)
            if isinstance(key, bytes) and not is_known
        }
        keys, candidates = list(fresh), list(fresh.values())
        embeddings = np.array([candidate.embedding for candidate in candidates])
        order = labelling_order(embeddings, np.array([candidate.choices[0][1] for candidate in candidates]), SHOWN)
        data = {
            "task": digest(sorted(self.labels)),  # the browser keeps answers under this and the image's key
            "labels": self.labels,
            "none": NONE_OF_THESE,
            "total": self.total,
            "images": [_card(keys[index], candidates[index]) for index in order],
        }
        PAGE.write(target, _filled(data).encode())
        return len(order)


def _card(key: bytes, candidate: Candidate) -> dict[str, Any]:
    return {
        "key": key.hex(),
        "name": printable(os.fspath(candidate.path)),
        "path": path_cell(candidate.path),
        "thumbnail": _thumbnail(candidate.path),
        "choices": candidate.choices,
        "predicted": candidate.choices[0][0] if candidate.is_listed else NONE_OF_THESE,
    }


def _thumbnail(path: Path) -> str:
    try:
        image = read_image(path, as_displayed=True)
    except DecoopError:  # it has gone since it was classified
        return "data:,"
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(content := io.BytesIO(), "JPEG", comment=b"")  # Pillow would copy the photo's own comment
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


def _filled(data: dict[str, Any]) -> str:
    page, script = (
        (resources.files("decoop.classifier.review") / name).read_text("utf-8") for name in ("page.html", "page.js")
    )
    return Template(page).substitute(
        mark=PAGE.mark,
        data=json.dumps(data).replace("<", r"\u003c"),  # so that no name can end its script element
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
