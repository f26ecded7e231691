"""The packaged YAML files."""

from pathlib import Path

CONFIGS = Path(__file__).parent
