"""The kinds of thing that images show, in everyday words."""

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


def encode_kinds(clip: Backbone) -> Tensor:
    """Unit features [kinds, dim] on the CPU."""
    return encode_words(clip, KINDS)


def prevailing_kind(clip: Backbone, images: Tensor) -> str | None:
    """The kind that fits more than half of these unit features [images, dim] best."""
    votes = (images @ encode_kinds(clip).T).argmax(dim=1).bincount()
    return KINDS[int(votes.argmax())] if 2 * votes.max() > len(images) else None
