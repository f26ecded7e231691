"""SoftDePt, this project's own method. `method.py` is the place to start."""
