"""What `decoop predict` does with each answer. A label that a person has given comes before the model's."""

import argparse
from collections import Counter
from pathlib import Path

from decoop.classifier.classifier import Answer, Classifier, Unreadable
from decoop.classifier.review.page import ReviewPage
from decoop.classifier.sorting import Sorter
from decoop.cli.predict_rows import Row
from decoop.errors import DecoopError
from decoop.inputs.images import content_key
from decoop.inputs.names import NONE_OF_THESE, listing, name_key
from decoop.model.provenance import DIGEST_BYTES
from decoop.util.console import log
from decoop.util.tabular import printable

MANY_REJECTED = 0.1  # of the images: twice what a model should reject of its own classes


class Inbox:
    def __init__(self, args: argparse.Namespace, classifier: Classifier, sorter: Sorter | None) -> None:
        self.args, self.sorter = args, sorter
        self.labels = list(map(str, classifier.classes_))
        self.given = classifier.model_.provenance.given_labels(list(map(str, classifier.model_.labels)))
        self.page = ReviewPage(self.labels) if args.html else None
        self.counts: Counter[str] = Counter()
        self.failed = 0
        self.refiled: list[Path] = []
        if sorter:
            sorter.check(self.labels)

    def rows(self, answer: Answer | Unreadable) -> list[Row]:
        path = Path(str(answer.image))
        try:
            if isinstance(answer, Unreadable):
                raise DecoopError(answer.reason)
            key = content_key(path) if self.given or self.sorter or self.page else b""
        except DecoopError as error:
            self._fail(f"{path}: {error}")
            return []
        given, guess = self.given.get(key[:DIGEST_BYTES]), self._guess(answer)
        if filed := self._sort(path, key, given or guess):
            if given and name_key(given) != name_key(filed):
                self.refiled.append(path)
            given = filed
        if self.page:
            self.page.add(path, key, answer.embedding, answer.probabilities, guess != NONE_OF_THESE, given)
        self.counts["given" if given else {NONE_OF_THESE: "rejected", None: "doubtful"}.get(guess, "labelled")] += 1
        return self._rows(answer, given, guess)

    def finish(self) -> None:
        if self.page:
            shown = self.page.save(self.args.html)
            log.info(f"Wrote {self.args.html} with {shown} images to review. Open it in a browser.")
            if unused := self.page.unused_labels():
                log.info(f"No image has received the label(s) {listing(unused)}.")
        if self.sorter:
            self.sorter.report()
        if self.refiled:
            log.warning(
                f"You have moved these to another folder than their label in the model: {listing(self.refiled)}. They "
                f"stay there. Move them again, or give {self.args.sort_into} to `decoop fit`."
            )
        self._report()

    def _guess(self, answer: Answer) -> str | None:
        """None for an image that the model is too unsure of."""
        if not (answer.is_listed or self.args.keep_all):
            return NONE_OF_THESE
        is_sure = answer.probabilities.max() >= self.args.min_probability
        return self.labels[answer.probabilities.argmax()] if is_sure else None

    def _rows(self, answer: Answer, given: str | None, guess: str | None) -> list[Row]:
        """The best labels, of which a person's is certain. An image without a label gets one row."""
        listed_score = answer.listed_score and round(answer.listed_score, 6)
        best = (-answer.probabilities).argsort(kind="stable")[: self.args.top_k]
        choices = [(self.labels[label], round(float(answer.probabilities[label]), 6)) for label in best]
        if given == NONE_OF_THESE:
            choices, listed_score = [("", 0.0)], 0.0
        elif given:
            others = [(label, 0.0) for label, _ in choices if label != given]
            choices, listed_score = [(given, 1.0), *others][: len(choices)], 1.0
        elif guess in (None, NONE_OF_THESE):
            choices = [("", choices[0][1])]
        return [Row(str(answer.image), *choice, round(answer.base_score, 6), listed_score) for choice in choices]

    def _sort(self, path: Path, key: bytes, label: str | None) -> str | None:
        """The label that a person has filed the image under, if any."""
        try:
            return self.sorter.place(path, key, label) if self.sorter else None
        except DecoopError as error:
            self._fail(f"{path} was not sorted: {error}")
            return None

    def _fail(self, problem: str) -> None:
        self.failed += 1
        log.error(printable(problem))

    def _report(self) -> None:
        total, counts = self.counts.total(), self.counts
        if counts["given"]:
            log.info(f"{counts['given']} of {total} images have the answer that you gave them.")
        reasons = {"rejected": "seem to be of none of the classes", "doubtful": "are below --min-probability"}
        if parts := [f"{counts[kind]} {reason}" for kind, reason in reasons.items() if counts[kind]]:
            left = counts["rejected"] + counts["doubtful"]
            log.info(f"Left {left} of {total} images without a label: {' and '.join(parts)}.")
        if counts["rejected"] > MANY_REJECTED * (total - counts["given"]):
            log.info("If every image is of one of the classes, give --keep-all to label them all.")
