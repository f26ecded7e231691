"""The eleven benchmarks, in CoOp's layout and with CoOp's splits."""

from decoop.datasets.benchmark import DRIVE, Archive, Benchmark
from decoop.datasets.layouts import read_aircraft, read_imagenet

VGG = "https://www.robots.ox.ac.uk/~vgg/data"


class OpenWorldImageNet(Benchmark):
    name, folder, image_folders, test_images = "imagenet", "imagenet", ("images",), 50_000
    needed = ("images/train", "images/val")
    index, index_url = "classnames.txt", DRIVE + "1-61f_ol79pViBFDG_IDlUQSwoLcn2XXF"
    by_hand = (
        "ImageNet needs an account at image-net.org. Put the ILSVRC2012 images in imagenet/images/train/WNID/ "
        "and imagenet/images/val/WNID/."
    )
    parse = staticmethod(read_imagenet)


class OpenWorldCaltech101(Benchmark):
    name, folder, image_folders, test_images = "caltech101", "caltech-101", ("101_ObjectCategories",), 2465
    index, index_url = "split_zhou_Caltech101.json", DRIVE + "1hyarUivQE36mY6jSomru6Fjd-JzwcCzN"
    archive = Archive(
        "https://data.caltech.edu/records/mzrjq-6wc02/files/caltech-101.zip",
        "caltech-101.zip",
        "3138e1922a9193bfa496528edbbc45d0",
        inner="101_ObjectCategories.tar.gz",
    )


class OpenWorldOxfordPets(Benchmark):
    name, folder, image_folders, test_images = "oxford_pets", "oxford_pets", ("images",), 3669
    template = "a photo of a {}, a type of pet."
    index, index_url = "split_zhou_OxfordPets.json", DRIVE + "1501r8Ber4nNKvmlFVQZ8SeUHTcdTTEqs"
    archive = Archive(f"{VGG}/pets/data/images.tar.gz", "images.tar.gz", "5c4f3ee8e5d25df40f4fd59a7f44e54c")


class OpenWorldStanfordCars(Benchmark):
    name, folder, image_folders, test_images = "stanford_cars", "stanford_cars", ("",), 8041
    needed = ("cars_train", "cars_test")
    index, index_url = "split_zhou_StanfordCars.json", DRIVE + "1ObCFbaAgVu0I-k_Au-gIUcefirdAuizT"
    by_hand = (
        "The host of Stanford Cars is gone. Unpack a copy of cars_train.tgz and cars_test.tgz to "
        "stanford_cars/cars_train/ and stanford_cars/cars_test/."
    )


class OpenWorldOxfordFlowers(Benchmark):
    name, folder, image_folders, test_images = "oxford_flowers", "oxford_flowers", ("jpg",), 2463
    template = "a photo of a {}, a type of flower."
    index, index_url = "split_zhou_OxfordFlowers.json", DRIVE + "1Pp0sRXzZFZq15zVOzKjKBu4A9i01nozT"
    archive = Archive(f"{VGG}/flowers/102/102flowers.tgz", "102flowers.tgz", "52808999861908f626f3c1f4e79d11fa")


class OpenWorldFood101(Benchmark):
    name, folder, image_folders, test_images = "food101", "food-101", ("images",), 30_300
    template = "a photo of {}, a type of food."
    index, index_url = "split_zhou_Food101.json", DRIVE + "1QK0tGi096I0Ba6kggatX1ee6dJFIcEJl"
    archive = Archive(
        "http://data.vision.ee.ethz.ch/cvl/food-101.tar.gz", "food-101.tar.gz", "85eeb15f3717b99a5da872d97d918f87"
    )


class OpenWorldFGVCAircraft(Benchmark):
    name, folder, image_folders, test_images = "fgvc_aircraft", "fgvc_aircraft", ("images",), 3333
    template = "a photo of a {}, a type of aircraft."
    needed = ("images_variant_train.txt", "images_variant_val.txt", "images_variant_test.txt")
    index = "variants.txt"
    archive = Archive(f"{VGG}/fgvc-aircraft/archives/fgvc-aircraft-2013b.tar.gz", "fgvc-aircraft-2013b.tar.gz")
    parse = staticmethod(read_aircraft)


class OpenWorldSUN397(Benchmark):
    name, folder, image_folders, test_images = "sun397", "sun397", ("SUN397",), 19_850
    index, index_url = "split_zhou_SUN397.json", DRIVE + "1y2RD81BYuiyvebdN-JymPfyWYcd8_MUq"
    by_hand = "The host of SUN397 is gone. Unpack a copy of SUN397.tar.gz to sun397/SUN397/."


class OpenWorldDescribableTextures(Benchmark):
    name, folder, image_folders, test_images = "dtd", "dtd", ("images",), 1692
    template = "{} texture."
    index, index_url = "split_zhou_DescribableTextures.json", DRIVE + "1u3_QfB467jqHgNXC00UIzbLZRQCg2S7x"
    archive = Archive(f"{VGG}/dtd/download/dtd-r1.0.1.tar.gz", "dtd.tar.gz", "fff73e5086ae6bdbea199a49dfb8a4c1")


class OpenWorldEuroSAT(Benchmark):
    # The authors' current release on Zenodo unpacks to the second name.
    name, folder, image_folders, test_images = "eurosat", "eurosat", ("2750", "EuroSAT_RGB"), 8100
    template = "a centered satellite photo of {}."
    index, index_url = "split_zhou_EuroSAT.json", DRIVE + "1Ip7yaCWFi0eaOFUGga0lUdVi_DDQth1o"
    archive = Archive(
        "https://huggingface.co/datasets/torchgeo/eurosat/resolve/c877bcd43f099cd0196738f714544e355477f3fd/EuroSAT.zip",
        "EuroSAT.zip",
        "c8fa014336c82ac7804f0398fcb19387",
    )


class OpenWorldUCF101(Benchmark):
    name, folder, image_folders, test_images = "ucf101", "ucf101", ("UCF-101-midframes",), 3783
    template = "a photo of a person doing {}."
    index, index_url = "split_zhou_UCF101.json", DRIVE + "1I0S0q91hJfsV9Gf4xDIjgDq4AqBNJb1y"
    archive = Archive(DRIVE + "10Jqome3vtUA2keJkNanAiFpgbyC9Hc2O", "UCF-101-midframes.zip")


BENCHMARKS: tuple[type[Benchmark], ...] = tuple(Benchmark.__subclasses__())  # in the paper's order
