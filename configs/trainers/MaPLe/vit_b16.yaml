# The recipe is the method's own: `decoop train --no-train` lists its keys.
MODEL:
  BACKBONE:
    NAME: "ViT-B/16"
