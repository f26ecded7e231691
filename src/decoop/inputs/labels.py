"""A user's labels, which come back untouched, and the class name that the model reads for each."""

from collections.abc import Iterable, Mapping, Sequence

from decoop.errors import DecoopError
from decoop.inputs.names import check_class_count, listing, name_key, refuse_near_twins, tidy

Label = str | int | float  # a float is a whole number, as scikit-learn allows
ClassNames = Mapping[Label, str] | Sequence[str]  # a sequence names the labels 0, 1, ...


def name_each(labels: Iterable[Label], class_names: ClassNames | None = None) -> dict[Label, str]:
    """Each distinct label with its name, which is the label's own text unless `class_names` gives another."""
    given = {} if class_names is None else class_names
    given = dict(given.items() if hasattr(given, "items") else enumerate(given))
    distinct = list(dict.fromkeys(labels))
    check_class_count(len(distinct))
    if len({isinstance(label, str) for label in distinct}) > 1:
        text, number = (next(label for label in distinct if isinstance(label, str) == wanted) for wanted in (1, 0))
        raise DecoopError(
            f"Labels cannot be both strings, as {text!r}, and numbers, as {number!r}. With numbers, number the new "
            "classes too, and say in `class_names` what each number stands for."
        )
    if given and (unnamed := [label for label in distinct if not isinstance(label, str) and label not in given]):
        raise DecoopError(f"`class_names` has no name for the label(s) {listing(unnamed)}.")
    names = {label: str(given.get(label, label)) for label in distinct}
    refuse_near_twins(names.values())
    return {label: tidy(name) for label, name in names.items()}


def unknown_among(labels: Iterable[Label], known: Iterable[Label]) -> list[Label]:
    """In order, and once each. A label that differs from another only in case or spacing counts as that one."""
    seen, unknown = set(map(label_key, known)), []
    for label in labels:
        if label_key(label) not in seen:
            seen.add(label_key(label))
            unknown.append(label)
    return unknown


def label_key(label: Label) -> str:
    """Equal for two ways of writing one label, such as 7 and a folder named 7."""
    return name_key(str(int(label)) if isinstance(label, float) else str(label))
