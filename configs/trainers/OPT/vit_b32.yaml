# The rest of the recipe comes from vit_b16.yaml.
MODEL:
  BACKBONE:
    NAME: "ViT-B/32"
