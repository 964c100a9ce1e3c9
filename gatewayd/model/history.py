"""Keeps the model that `learn` replaces, as a complete model in a subdirectory."""

from contextlib import suppress
from pathlib import Path

from gatewayd.common.errors import UserError
from gatewayd.model.schema import Model
from gatewayd.model.storage import STORE, load_model, save_model

PREVIOUS_DIRECTORY_NAME = "previous"


def replace_model(model: Model, directory: Path) -> Model | None:
    """Save `model`, and return the model that it replaces. A damaged one is not kept."""
    replaced = None
    with suppress(UserError):
        replaced = load_model(directory, lazy=True)
    if replaced is not None:
        STORE.save_files(directory / PREVIOUS_DIRECTORY_NAME, STORE.load_files(directory))
    save_model(model, directory)
    return replaced


def roll_back_model(directory: Path) -> Model:
    """Exchange the current model with the previous one, and return the restored model."""
    previous_directory = directory / PREVIOUS_DIRECTORY_NAME
    previous_files = STORE.load_files(previous_directory)
    if not previous_files:
        raise UserError(f"{directory} has no previous model; `learn` keeps one when it replaces it")
    restored = load_model(previous_directory, lazy=True)
    current_files = {}
    with suppress(UserError):
        load_model(directory, lazy=True)
        current_files = STORE.load_files(directory)
    STORE.save_files(directory, previous_files)
    if current_files:
        STORE.save_files(previous_directory, current_files)
    return restored
