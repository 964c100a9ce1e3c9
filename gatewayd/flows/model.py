"""A flow model: a directory with flows.json and the ONNX files that it names."""

import hashlib
import re
from pathlib import Path

import msgspec
from msgspec import Struct

from gatewayd.common.errors import UserError
from gatewayd.flows.features import FeatureEncoder
from gatewayd.model.store import ModelStore

FORMAT_VERSION = 1
MANIFEST_NAME = "flows.json"
RELEARN_HINT = "run `gatewayd flows learn` again"

type ModelFiles = dict[str, bytes]


class FlowModel(Struct):
    features: FeatureEncoder
    threshold: float
    classes: list[str]  # empty if trained without labels
    autoencoder: bytes
    classifier: bytes

    @property
    def digest(self) -> str:
        """Identifies the model in events: a latent vector is valid only for its own model."""
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:16]


class _Version(Struct):
    format: int


class _Manifest(_Version):
    digest: str
    threshold: float
    classes: list[str]
    features: FeatureEncoder


def serialise_flow_model(model: FlowModel) -> ModelFiles:
    manifest = _Manifest(
        FORMAT_VERSION, model.digest, model.threshold, model.classes, model.features
    )
    autoencoder, classifier = _get_network_names(manifest.digest)
    files = {
        autoencoder: model.autoencoder,
        classifier: model.classifier,
        MANIFEST_NAME: msgspec.json.format(msgspec.json.encode(manifest)),
    }
    return {name: content for name, content in files.items() if content}


def deserialise_flow_model(files: ModelFiles, source_name: str = "the flow model") -> FlowModel:
    try:
        version = msgspec.json.decode(files[MANIFEST_NAME], type=_Version).format
        if version > FORMAT_VERSION:
            raise UserError(f"{source_name} has the newer format {version}; upgrade gatewayd")
        manifest = msgspec.json.decode(files[MANIFEST_NAME], type=_Manifest)
    except (KeyError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(
            f"{source_name} has a corrupt {MANIFEST_NAME} ({error}); {RELEARN_HINT}"
        ) from None
    autoencoder, classifier = (files.get(name, b"") for name in _get_network_names(manifest.digest))
    model = FlowModel(
        manifest.features, manifest.threshold, manifest.classes, autoencoder, classifier
    )
    if model.digest != manifest.digest:
        raise UserError(f"{source_name} is corrupt: a file is missing or changed; {RELEARN_HINT}")
    return model


def save_flow_model(model: FlowModel, directory: Path) -> None:
    FLOW_MODEL_STORE.save_files(directory, serialise_flow_model(model))


def load_flow_model(directory: Path) -> FlowModel:
    files = FLOW_MODEL_STORE.load_files(directory)
    if not files:
        raise UserError(f"{directory} holds no flow model; make one with `gatewayd flows learn`")
    return deserialise_flow_model(files, str(directory))


def _get_network_names(digest: str) -> tuple[str, str]:
    return f"flow-filter-{digest}.onnx", f"flow-classifier-{digest}.onnx"


def _list_networks(manifest: bytes) -> tuple[str, str]:
    return _get_network_names(msgspec.json.decode(manifest, type=_Manifest).digest)


def _is_network_file(path: Path) -> bool:
    return re.fullmatch(r"flow-(filter|classifier)-[0-9a-f]{16}\.onnx", path.name) is not None


FLOW_MODEL_STORE = ModelStore(MANIFEST_NAME, _list_networks, _is_network_file)
