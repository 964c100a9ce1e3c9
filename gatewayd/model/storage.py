"""Saves and loads a vehicle model: JSON, a NumPy array and one ONNX file per repair network.

`manifest.json` holds the format version and the SHA-256 of each part, such as "vehicle.json".
"""

import hashlib
import io
import re
from collections.abc import Generator
from itertools import batched
from pathlib import Path

import msgspec

from gatewayd.common.errors import UserError
from gatewayd.model.migration import Format1Message, upgrade_message
from gatewayd.model.repair_network import OnnxRepairNetwork
from gatewayd.model.schema import CONTEXT_COUNT, Message, Model, Signal
from gatewayd.model.store import ModelStore

FORMAT = 2
MANIFEST = "manifest.json"
DIGEST_CHARS = 12  # of a SHA-256, in file names and in Model.digest
ITEMS_PER_STEP = 64  # messages or signals: about 0.5 ms of decoding

_FILE_NAME = re.compile(r"(?:vehicle|surprise|repair\d+)-([0-9a-f]{12})\.(?:json|npy|onnx)")
_NPY_PREFIX_BYTES = 10  # magic, version and header length, which may contain a newline byte


class _Version(msgspec.Struct):
    format: int


class _Manifest(_Version, omit_defaults=True):
    sha256: dict[str, str]  # by part name
    date: str = ""  # outside the model's digest, so that the same logs give the same digest


def _encode_manifest(manifest: _Manifest) -> bytes:
    return msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"


def _compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _get_file_name(part_name: str, sha256: str) -> str:
    return part_name.replace(".", f"-{sha256[:DIGEST_CHARS]}.")


def _list_files(manifest: bytes) -> list[str]:
    digests = msgspec.json.decode(manifest, type=_Manifest).sha256
    names = (_get_file_name(part_name, sha256) for part_name, sha256 in digests.items())
    return [name for name in names if _FILE_NAME.fullmatch(name)]


def _is_own_file(path: Path) -> bool:
    """The name alone is no proof: a user's vehicle-202601071030.json matches the pattern too."""
    match = _FILE_NAME.fullmatch(path.name)
    if match is None or not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().startswith(match[1])


STORE = ModelStore(MANIFEST, _list_files, _is_own_file)


def check_model_directory(directory: Path) -> None:
    """Raise UserError if `save_model` would refuse `directory`."""
    STORE.check_directory(directory)


def save_model(model: Model, directory: Path) -> None:
    import numpy as np

    tables = io.BytesIO()
    np.save(tables, np.frombuffer(model.surprisal_tables, np.uint8).reshape(-1, CONTEXT_COUNT, 256))
    json_part = msgspec.structs.replace(model, surprisal_tables=b"", repair_networks={}, digest="")
    json_part.provenance = msgspec.structs.replace(model.provenance, date="")
    parts = {"vehicle.json": msgspec.json.encode(json_part), "surprise.npy": tables.getvalue()}
    for index, network in model.repair_networks.items():
        parts[f"repair{index}.onnx"] = network.onnx
    digests = {name: _compute_sha256(content) for name, content in parts.items()}
    files = {_get_file_name(name, digests[name]): content for name, content in parts.items()}
    files[MANIFEST] = _encode_manifest(_Manifest(FORMAT, digests, model.provenance.date))
    STORE.save_files(directory, files)


def load_model(directory: Path, lazy: bool = False) -> Model:
    """Unless `lazy`, also start the repair networks, so that no frame waits for one."""
    steps = load_model_in_steps(directory, lazy)
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        model: Model = stop.value
        return model


def load_model_in_steps(directory: Path, lazy: bool = False) -> Generator[None, None, Model]:
    """As `load_model`, yielding after each short step: decoding holds the GIL."""
    files = STORE.load_files(directory)
    if not files:
        raise UserError(
            f"{directory} holds no model; make one with `gatewayd learn LOG --model DIR`"
        )
    path = directory / MANIFEST
    try:
        version = msgspec.json.decode(files[MANIFEST], type=_Version).format
        if version > FORMAT:
            raise UserError(
                f"{directory} is a model of format {version}, and this gatewayd reads up to"
                f" {FORMAT}; upgrade gatewayd"
            )
        parts = {}
        manifest = msgspec.json.decode(files[MANIFEST], type=_Manifest)
        for name, sha256 in manifest.sha256.items():
            path = directory / _get_file_name(name, sha256)
            if path.name not in files:
                raise ValueError("it is missing")
            parts[name] = files[path.name]
            if _compute_sha256(parts[name]) != sha256:
                raise ValueError("its checksum is wrong")
        model = yield from _decode_model(parts, version, lazy)
    except (ValueError, KeyError, RecursionError, msgspec.DecodeError) as error:
        raise UserError(
            f"{path} is damaged ({error}); restore the model or learn it again"
        ) from error
    model.provenance.date = manifest.date
    undated_manifest = _encode_manifest(_Manifest(version, manifest.sha256))
    model.digest = _compute_sha256(undated_manifest)[:DIGEST_CHARS]
    return model


def _decode_model(
    parts: dict[str, bytes], version: int, lazy: bool
) -> Generator[None, None, Model]:
    fields = msgspec.json.decode(parts["vehicle.json"], type=dict[str, msgspec.Raw])
    without_arrays = msgspec.json.encode({**fields, "messages": [], "signals": []})
    model = msgspec.json.decode(without_arrays, type=Model)
    model.messages = yield from _decode_array(fields["messages"], Message)
    if version == 1:
        stored_messages = yield from _decode_array(fields["messages"], Format1Message)
        for message, stored in zip(model.messages, stored_messages, strict=True):
            upgrade_message(message, stored, model.seconds)
            yield
    model.signals = yield from _decode_array(fields["signals"], Signal)
    # The data follows a one-line header. Importing NumPy would double a replay's start-up time.
    npy = parts["surprise.npy"]
    model.surprisal_tables = npy[npy.index(b"\n", _NPY_PREFIX_BYTES) + 1 :]
    for index, message in enumerate(model.messages):
        if message.repair:
            model.repair_networks[index] = network = OnnxRepairNetwork(parts[f"repair{index}.onnx"])
            if not lazy:
                yield
                network.start()
    return model


def _decode_array[T](array: msgspec.Raw, item_type: type[T]) -> Generator[None, None, list[T]]:
    decoder, items = msgspec.json.Decoder(item_type), list[T]()
    yield
    raw_items = msgspec.json.decode(array, type=list[msgspec.Raw])
    for batch in batched(raw_items, ITEMS_PER_STEP, strict=False):
        yield
        items += map(decoder.decode, batch)
    return items
