"""How an image file becomes pixels."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    """A model keeps the reading that it was fitted with. The defaults are that of a model file that states none."""

    # Upright, on white and at 8 bits. Benchmarks turn it off, since published numbers come from a bare conversion.
    as_displayed: bool = True
    # Go by what a file says of its colours: its profile, its channels and the range of its samples.
    true_colours: bool = False
    # CLIP keeps only an image's central square. One with a longer aspect ratio than this is squashed to fit instead.
    longest_cropped: float | None = None
    white: float | None = None  # of deep images that state no range. Without it, each is judged by its own values


BENCHMARK = Reading(as_displayed=False)
# For a user's images. Up to 3:2 the crop is more accurate, and from 16:9 it would lose almost half of the picture.
OWN = Reading(true_colours=True, longest_cropped=1.6)
