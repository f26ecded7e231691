"""The image and text towers, rebuilt for speed, and the ways in which a method can change them."""
