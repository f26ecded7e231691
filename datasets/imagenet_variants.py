"""Four test sets with ImageNet's classes and other images, in CoOp's layout. They have no training images."""

from functools import partial

from decoop.datasets.benchmark import Archive, Benchmark
from decoop.datasets.benchmarks import OpenWorldImageNet
from decoop.datasets.layouts import read_imagenet_variant

HENDRYCKS = "https://people.eecs.berkeley.edu/~hendrycks"


class ImageNetVariant(Benchmark):
    index, index_url = OpenWorldImageNet.index, OpenWorldImageNet.index_url
    parse = staticmethod(read_imagenet_variant)


class OpenWorldImageNetV2(ImageNetVariant):
    name, folder, test_images = "imagenetv2", "imagenetv2", 10_000
    image_folders = ("imagenetv2-matched-frequency-format-val",)
    archive = Archive(
        "https://huggingface.co/datasets/vaishaal/ImageNetV2/resolve/d626240be2538720e83103a0e1178d24aca8b12c/"
        "imagenetv2-matched-frequency.tar.gz",
        "imagenetv2-matched-frequency.tar.gz",
        "f0c37fdf925916b19ea1323cd9a2208cdb6959ba2c32eef2a7fc393835c9ca7c",
    )
    parse = staticmethod(partial(read_imagenet_variant, numbered=True))


class OpenWorldImageNetSketch(ImageNetVariant):
    name, folder, image_folders, test_images = "imagenet_sketch", "imagenet-sketch", ("images",), 50_889
    by_hand = "Get it from github.com/HaohanWang/ImageNet-Sketch, and put its images in imagenet-sketch/images/WNID/."


class OpenWorldImageNetA(ImageNetVariant):
    name, folder, image_folders, test_images = "imagenet_a", "imagenet-adversarial", ("imagenet-a",), 7500
    archive = Archive(f"{HENDRYCKS}/imagenet-a.tar", "imagenet-a.tar", "c3e55429088dc681f30d81f4726b6595")
    parse = staticmethod(partial(read_imagenet_variant, subset=True))


class OpenWorldImageNetR(ImageNetVariant):
    name, folder, image_folders, test_images = "imagenet_r", "imagenet-rendition", ("imagenet-r",), 30_000
    archive = Archive(f"{HENDRYCKS}/imagenet-r.tar", "imagenet-r.tar", "a61312130a589d0ca1a8fca1f2bd3337")
    parse = staticmethod(partial(read_imagenet_variant, subset=True))


IMAGENET_VARIANTS: tuple[type[Benchmark], ...] = tuple(ImageNetVariant.__subclasses__())
