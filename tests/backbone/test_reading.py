"""What the tower is given under each reading, and that the cache keeps them apart."""

import dataclasses

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from decoop.backbone.embedding.encoding import ImageEncoder
from decoop.inputs.reading import BENCHMARK, OWN, Reading
from support import picture, tiny_siglip


def with_red_end(width, height):
    image = Image.new("RGB", (width, height), "blue")
    image.paste("red", (0, 0, min(image.size), min(image.size)))
    return image


@pytest.mark.parametrize("size", [(400, 100), (100, 400)])
def test_a_long_image_is_seen_whole_except_by_old_models_and_benchmarks(tiny_clip, size):
    def red_share(reading):
        return ImageEncoder(tiny_clip, reading).pixels([with_red_end(*size)])[..., 0].mean() / 255

    assert [red_share(reading) for reading in (OWN, Reading(), BENCHMARK)] == pytest.approx([0.25, 0, 0], abs=0.01)


def test_an_ordinary_photo_and_a_backbone_that_crops_nothing_keep_their_pixels(tiny_clip):
    for clip, size in ((tiny_clip, (500, 333)), (tiny_siglip(), (400, 100))):
        own, old = (ImageEncoder(clip, reading).pixels([picture(0, 0, size)]) for reading in (OWN, Reading()))
        np.testing.assert_array_equal(own, old)


@pytest.mark.parametrize("change", [{"true_colours": False}, {"longest_cropped": None}, {"white": 65535}])
def test_each_reading_has_its_own_features_in_the_cache(tiny_clip, change):
    with_profile = picture(0, 0)
    with_profile.info["icc_profile"] = imagecodecs.cms_profile("adobergb")
    images = [with_profile, with_red_end(400, 100), np.asarray(picture(1, 0)).astype(np.uint16) << 4]
    own = ImageEncoder(tiny_clip, OWN)(images)
    other = ImageEncoder(tiny_clip, dataclasses.replace(OWN, **change))(images)
    assert (own != other).any(dim=1).sum() == 1
