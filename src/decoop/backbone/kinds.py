"""The kinds of thing that images show, in everyday words."""

import torch
from torch import Tensor

from decoop.backbone.clip import Backbone
from decoop.backbone.vocabulary import encode_words

_LISTED = """
    animal, plant, food, vehicle, furniture, building, landscape,
    cat, dog, horse, farm animal, wild animal, rodent, monkey, bird, fish, sea creature, reptile, frog, insect,
    butterfly, spider, shell, flower, tree, leaf, houseplant, grass, crop, mushroom, seed,
    fruit, vegetable, meat, bread, dessert, meal, drink, grocery product, medicine, cosmetic,
    person, face, child, crowd, hand, sport, dance, concert, wedding,
    clothing, shoe, hat, bag, jewellery, watch, fabric, toy, game, musical instrument, weapon, coin, stamp,
    chair, table, bed, cupboard, lamp, dish, bottle, box, tool, machine, machine part, appliance, computer, phone,
    camera, circuit board, car, truck, bus, bicycle, motorcycle, train, aircraft, boat,
    house, tower, church, factory, bridge, street, road sign, shop, room, kitchen, office, garden, stadium,
    mountain, forest, field, desert, beach, river, sky, snow, fire, galaxy, rock, mineral, rubbish,
    aerial view, satellite image, map, texture, pattern, surface defect,
    x-ray, medical scan, skin condition, cell under a microscope,
    painting, drawing, cartoon, sculpture, logo, icon, poster, book, document, receipt, handwriting, number, chart,
    diagram, screenshot, meme, blank image
"""
KINDS = tuple(kind.strip() for kind in _LISTED.split(","))
PREVAILING_SHARE, STRANGE_SHARE = 0.4, 0.02  # of the images
NEAR_KINDS = 5


def encode_kinds(clip: Backbone) -> Tensor:
    """Unit features [kinds, dim] on the CPU."""
    return encode_words(clip, KINDS)


def prevailing_kind(clip: Backbone, images: Tensor, names: Tensor) -> str | None:
    """What the classes are all a type of, going by unit features of some `images` and of the classes' `names`."""
    fits = images @ encode_kinds(clip).T  # [images, kinds]
    votes = fits.argmax(dim=1).bincount()
    kind = int(votes.argmax())
    # An image that is far from the kind, and that a name fits better than any kind, shows a class of another kind.
    is_far = (fits > fits[:, [kind]]).sum(dim=1) >= NEAR_KINDS
    best_name = torch.cat([(part @ names.T).amax(dim=1) for part in images.split(1024)])
    strangers = (is_far & (best_name > fits.amax(dim=1))).float().mean()
    return KINDS[kind] if votes[kind] > PREVAILING_SHARE * len(images) and strangers < STRANGE_SHARE else None
