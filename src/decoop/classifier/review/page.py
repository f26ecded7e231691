"""Collects predictions as they pass, and writes one self-contained page of those most worth labelling."""

import base64
import hashlib
import heapq
import io
import json
import os
from collections.abc import Sequence
from importlib import resources
from itertools import islice
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import numpy as np

from decoop.classifier.review.order import labelling_order
from decoop.errors import DecoopError
from decoop.inputs.cells import FRAGILE
from decoop.inputs.images import read_with_profile
from decoop.inputs.names import NONE_OF_THESE
from decoop.inputs.profiles import in_srgb
from decoop.inputs.reading import OWN
from decoop.inputs.tables import CONTENT_PREFIX, path_cell
from decoop.util.console import progress
from decoop.util.files import digest
from decoop.util.outputs import PAGE
from decoop.util.tabular import printable

SHOWN = 200
CANDIDATES = 2000  # a larger inbox is sampled
CHOICES = 3
EXAMPLES = SHOWN * CHOICES
PHOTO_PIXELS, EXAMPLE_PIXELS = 1024, 400  # of the longer side


class Candidate(NamedTuple):
    path: Path
    key: bytes  # of its content
    embedding: np.ndarray
    choices: list[tuple[str, float]]  # labels and their probabilities, the best first
    is_listed: bool


class ReviewPage:
    """Its memory and its file are bounded, however many images pass."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels, self.total = list(labels), 0
        self.sample: list[tuple[bytes, int, Candidate]] = []  # a heap of the images with the largest keys
        self.given: dict[str, Path] = {}  # for a label, an image that a person has given it
        self.surest: dict[str, Candidate] = {}  # and the image that the model is surest to have it

    def add(
        self,
        path: Path,
        key: bytes,
        embedding: np.ndarray,
        probabilities: np.ndarray,
        is_listed: bool,
        given: str | None,
    ) -> None:
        """An image with a `given` label is not asked about again, and serves as an example of that label."""
        self.total += 1
        if given:
            self.given.setdefault(given, path)
            return
        best = (-probabilities).argsort(kind="stable")[:CHOICES]
        choices = [(self.labels[label], float(probabilities[label])) for label in best]
        candidate = Candidate(path, key, embedding.copy(), choices, is_listed)  # the copy lets go of its batch
        push = heapq.heappush if len(self.sample) < CANDIDATES else heapq.heappushpop
        push(self.sample, (key, self.total, candidate))
        label, probability = choices[0]
        if is_listed and probability > self.surest.setdefault(label, candidate).choices[0][1]:
            self.surest[label] = candidate

    def unused_labels(self) -> list[str]:
        """Those that no image has received."""
        return [label for label in self.labels if label not in self.given and label not in self.surest]

    def save(self, target: Path) -> int:
        """Returns how many images it shows. Copies count as one."""
        shown = self._chosen()
        offered = dict.fromkeys([*(label for candidate in shown for label, _ in candidate.choices), *self.labels])
        examples = ((label, example) for label in offered if (example := self._example(label)))
        task = digest(sorted(self.labels))
        data = {
            "task": task,  # the browser keeps an answer under this and the image's key
            "page": digest([task, [candidate.key.hex() for candidate in shown]]),
            "labels": self.labels,
            "unused": self.unused_labels(),
            "none": NONE_OF_THESE,
            "fragile": FRAGILE.pattern,
            "keyPrefix": CONTENT_PREFIX,
            "total": self.total,
            "images": [_card(candidate) for candidate in progress("Writing the page", shown, unit="image")],
            "examples": list(islice(examples, EXAMPLES)),
        }
        PAGE.write(target, _filled(data).encode())
        return len(shown)

    def _chosen(self) -> list[Candidate]:
        candidates = list({key: candidate for key, _, candidate in sorted(self.sample)}.values())
        order = labelling_order(
            np.array([candidate.embedding for candidate in candidates]),
            np.array([candidate.choices[0][1] for candidate in candidates]),
            np.array([candidate.is_listed for candidate in candidates]),
            SHOWN,
        )
        return [candidates[row] for row in order]

    def _example(self, label: str) -> dict[str, Any] | None:
        if label in self.given:
            return {"picture": _picture(self.given[label], EXAMPLE_PIXELS), "isGiven": True}
        if surest := self.surest.get(label):
            return {"picture": _picture(surest.path, EXAMPLE_PIXELS), "key": surest.key.hex()}
        return None


def _card(candidate: Candidate) -> dict[str, Any]:
    return {
        "key": candidate.key.hex(),
        "name": printable(os.fspath(candidate.path)),
        "path": path_cell(candidate.path),
        "picture": _picture(candidate.path, PHOTO_PIXELS),
        "choices": candidate.choices,
        "predicted": candidate.choices[0][0] if candidate.is_listed else NONE_OF_THESE,
    }


def _picture(path: Path, pixels: int) -> str:
    try:
        image, profile = read_with_profile(path, OWN)
    except DecoopError:  # it has gone since it was classified
        return "data:,"
    image.thumbnail((pixels, pixels))
    in_srgb(image, profile).save(content := io.BytesIO(), "JPEG", comment=b"")  # Pillow would copy the photo's comment
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"


def _filled(data: dict[str, Any]) -> str:
    folder = resources.files("decoop.classifier.review")
    page, *scripts = ((folder / name).read_text("utf-8") for name in ("page.html", "answers.js", "page.js"))
    script = "\n".join(scripts)
    return Template(page).substitute(
        mark=PAGE.mark,
        data=json.dumps(data).replace("<", r"\u003c"),  # so that no name can end its script element
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
