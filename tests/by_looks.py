"""A fixture for the tests in which the tiny CLIP has to reject images."""

import pytest


@pytest.fixture(autouse=True)
def looks_decide(request, monkeypatch):
    """The tiny CLIP reads no word, so only the distance from the shots can tell what is listed."""
    if "tiny" in request.fixturenames:
        monkeypatch.setattr("decoop.model.listed.NAME_WEIGHTS", (2.0, 0.1, 0, 0, 0, -30.0))
        monkeypatch.setattr("decoop.model.listed.SHOT_WEIGHTS", (-14.0, -4.0, 0))
