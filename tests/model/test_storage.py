"""A stored model loads completely or not at all, and saving touches no other file."""

import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest
from support.vehicles import learn_vehicle_model, select_messages

from gatewayd.common.errors import UserError
from gatewayd.model import store
from gatewayd.model.storage import (
    FORMAT,
    ITEMS_PER_STEP,
    MANIFEST,
    load_model,
    load_model_in_steps,
    save_model,
)
from gatewayd.sim.vehicle import load_car

FILE_PATTERNS = [MANIFEST, "vehicle-*", "surprise-*", "repair*"]


@pytest.fixture
def directory(model_dir, tmp_path):
    return Path(shutil.copytree(model_dir, tmp_path / "model"))


@pytest.fixture(scope="module")
def other_model():
    return learn_vehicle_model(select_messages(load_car(), "Speed", "Dashboard"), 5)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_saved_model_loads_unchanged(model, tmp_path):
    save_model(model, tmp_path / "new" / "model")
    loaded = load_model(tmp_path / "new" / "model")
    networks = model.repair_networks
    assert msgspec.structs.replace(loaded, repair_networks=networks, digest=model.digest) == model
    for index, network in networks.items():
        changes = [0.5] * len(model.messages[index].repair.inputs)
        assert loaded.repair_networks[index](changes) == network(changes)


def test_load_step_count_grows_with_the_model(model, tmp_path):
    def count_steps(copy_count):
        larger = msgspec.structs.replace(model, signals=model.signals * copy_count)
        save_model(larger, tmp_path)
        assert load_model(tmp_path, lazy=True).signals == larger.signals
        return len(list(load_model_in_steps(tmp_path, lazy=True)))

    assert count_steps(1 + ITEMS_PER_STEP) - count_steps(1) == len(model.signals)


def test_save_deletes_only_files_that_gatewayd_wrote(directory, other_model):
    user_files = [
        "notes.txt",
        "drive.log.partial",
        "vehicle.json",
        "vehicle-202601071030.json",
        "repair1-202601071030.onnx",
        "surprise-202601071030.npy.partial",
    ]
    for name in user_files:
        (directory / name).write_text("user data")
    min(directory.glob("repair*")).with_suffix(".bak").write_text("user data")
    min(directory.glob("surprise-*.npy")).write_text("damaged, but listed in the manifest")
    save_model(other_model, directory)
    assert load_model(directory).messages == other_model.messages
    contents = list(read_directory(directory).values())
    assert contents.count(b"user data") == len(user_files) + 1
    assert len(contents) == len(user_files) + 1 + 3 + len(other_model.repair_networks)


@pytest.mark.parametrize("successful_count", range(3))
def test_failed_save_leaves_the_directory_unchanged(
    directory, other_model, monkeypatch, successful_count
):
    expected = read_directory(directory)
    remaining, replace = iter(range(successful_count)), Path.replace

    def replace_or_fail(path, target):
        if next(remaining, None) is None:
            raise OSError(errno.ENOSPC, "no space left")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    with pytest.raises(OSError, match="no space"):
        save_model(other_model, directory)
    assert read_directory(directory) == expected


def test_concurrent_saves_leave_one_complete_model(directory, model, other_model):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save_model, [model, other_model] * 6, [directory] * 12))
    assert load_model(directory, lazy=True).messages in (model.messages, other_model.messages)


@pytest.mark.parametrize("pattern", FILE_PATTERNS)
@pytest.mark.parametrize("damage", ["truncated", "emptied", "changed", "removed"])
def test_load_error_names_the_damaged_file(directory, pattern, damage):
    path = min(directory.glob(pattern))
    data = path.read_bytes()
    path.unlink()
    if damage != "removed":
        middle = len(data) // 2
        changed = data[:middle] + bytes([data[middle] ^ 0x40]) + data[middle + 1 :]
        path.write_bytes({"truncated": data[:-9], "emptied": b"", "changed": changed}[damage])
    with pytest.raises(UserError, match=r"is damaged .* learn it again|holds no model") as error:
        load_model(directory)
    assert pattern == MANIFEST or str(path) in str(error.value)


@pytest.mark.parametrize("pattern", FILE_PATTERNS)
def test_oversized_file_is_rejected_before_it_is_read(directory, pattern):
    path = min(directory.glob(pattern))
    os.truncate(path, 1 << 40)  # sparse, and too large to read
    with pytest.raises(UserError, match="limit") as error:
        load_model(directory)
    assert str(path) in str(error.value)


def test_model_over_the_load_limit_is_not_saved(directory, other_model, monkeypatch):
    expected = read_directory(directory)
    monkeypatch.setattr(store, "MAX_MODEL_BYTES", 1000)
    with pytest.raises(UserError, match="limit"):
        save_model(other_model, directory)
    assert read_directory(directory) == expected


@pytest.mark.parametrize(
    "manifest", [[], {"format": "1"}, {"format": FORMAT}, {"format": FORMAT, "sha256": {}}], ids=str
)
def test_manifest_with_a_wrong_schema_is_reported_as_damaged(directory, manifest):
    (directory / MANIFEST).write_text(json.dumps(manifest))
    with pytest.raises(UserError, match=rf"{MANIFEST} is damaged"):
        load_model(directory)


def test_newer_format_asks_for_an_upgrade(directory):
    (directory / MANIFEST).write_text(json.dumps({"format": FORMAT + 1, "parts": "anything"}))
    with pytest.raises(UserError, match=f"format {FORMAT + 1}.* upgrade gatewayd"):
        load_model(directory)


def test_manifest_of_another_program_is_not_overwritten(other_model, tmp_path):
    (tmp_path / MANIFEST).write_text('{"name": "my web app"}')
    (tmp_path / "vehicle-202601071030.json").write_text("{}")
    with pytest.raises(UserError, match="a directory of its own"):
        save_model(other_model, tmp_path)


@pytest.mark.parametrize("pattern", FILE_PATTERNS)
def test_damaged_model_can_be_replaced_in_place(directory, other_model, pattern):
    min(directory.glob(pattern)).write_bytes(b"")
    save_model(other_model, directory)
    assert load_model(directory).messages == other_model.messages
