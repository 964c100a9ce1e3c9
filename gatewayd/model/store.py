"""Atomic storage of a model as a directory: one manifest and the files that it lists.

File names contain a digest, so a new model is written beside the previous one and becomes current
when the manifest is replaced. The caller defines the manifest format and verifies the digests.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gatewayd.common.errors import UserError
from gatewayd.common.files import lock_directory, read_limited, write_atomic

MAX_MANIFEST_BYTES = 16 << 20  # a vehicle with 4,096 repair networks needs 0.4 MiB
MAX_MODEL_BYTES = 256 << 20  # all files together; a passenger car needs a few MiB


@dataclass(frozen=True)
class ModelStore:
    """One directory format.

    `list_files` returns the file names that a manifest refers to, and raises ValueError or
    msgspec.DecodeError if the manifest is invalid. `is_own_file` identifies, without a manifest,
    a file that gatewayd wrote, such as a leftover of an interrupted save.
    """

    manifest_name: str
    list_files: Callable[[bytes], Iterable[str]]
    is_own_file: Callable[[Path], bool] = lambda path: False

    def check_directory(self, directory: Path) -> None:
        """Raise UserError if saving to `directory` would overwrite anything but a model."""
        if directory.exists() and not directory.is_dir():
            raise UserError(f"{directory} is a file; give --model a directory")
        manifest_path = directory / self.manifest_name
        if (
            manifest_path.exists()
            and not self._list_current_files(directory)
            and not any(map(self.is_own_file, directory.iterdir()))
        ):
            raise UserError(
                f"{manifest_path} is not a model manifest; give --model a directory of its own"
            )

    def save_files(self, directory: Path, files: Mapping[str, bytes]) -> None:
        """Replace the model with `files`, manifest included. A failure keeps the previous model."""
        sizes = {directory / name: len(content) for name, content in files.items()}
        _check_sizes(sizes, MAX_MODEL_BYTES, "a model")
        manifest_path = directory / self.manifest_name
        _check_sizes({manifest_path: sizes[manifest_path]}, MAX_MANIFEST_BYTES, "a model manifest")
        self.check_directory(directory)
        directory.mkdir(parents=True, exist_ok=True)
        # Concurrent saves would each delete the files that the other has just written.
        with lock_directory(directory):
            previous_names = self._list_current_files(directory)
            created_names = {name for name in files if not (directory / name).exists()}
            try:
                for name in sorted(files, key=lambda name: name == self.manifest_name):
                    write_atomic(directory / name, files[name])
            except BaseException:
                # The manifest decides, since the failure may have followed its replacement.
                if not created_names & self._list_current_files(directory):
                    for name in created_names:
                        (directory / name).unlink(missing_ok=True)
                raise
            for path in directory.iterdir():
                if path.name not in files and (
                    path.name in previous_names or self.is_own_file(path)
                ):
                    path.unlink()

    def load_files(self, directory: Path) -> dict[str, bytes]:
        """Return the manifest and each listed file that exists, by name.

        The result is empty without a manifest, and holds only the manifest if that is invalid.
        """
        if not (directory / self.manifest_name).is_file():
            return {}
        manifest = self._read_manifest(directory)
        paths = [directory / name for name in sorted(self._parse_file_names(manifest))]
        sizes = {path: path.stat().st_size for path in paths if path.is_file()}
        _check_sizes(sizes, MAX_MODEL_BYTES, "a model")
        files = {path.name: read_limited(path, size, "this file") for path, size in sizes.items()}
        return files | {self.manifest_name: manifest}

    def _read_manifest(self, directory: Path) -> bytes:
        return read_limited(directory / self.manifest_name, MAX_MANIFEST_BYTES, "a model manifest")

    def _list_current_files(self, directory: Path) -> set[str]:
        if not (directory / self.manifest_name).is_file():
            return set()
        return self._parse_file_names(self._read_manifest(directory))

    def _parse_file_names(self, manifest: bytes) -> set[str]:
        """Ignore names with a directory part, so that nothing outside the model is touched."""
        try:
            return {name for name in self.list_files(manifest) if Path(name).name == name}
        except ValueError, RecursionError, msgspec.DecodeError:
            return set()


def _check_sizes(sizes: Mapping[Path, int], max_bytes: int, description: str) -> None:
    if sum(sizes.values()) > max_bytes:
        largest_path = max(sizes, key=sizes.__getitem__)
        raise UserError(
            f"{largest_path} ({sizes[largest_path]:,} bytes) puts {description} over its limit of"
            f" {max_bytes >> 20} MiB"
        )
