"""Files that come with the package. In a checkout they are links to `dbc/` and `models/`."""

from pathlib import Path

DBC_DIR = Path(__file__).parent / "dbc"
MODELS_DIR = Path(__file__).parent / "models"
