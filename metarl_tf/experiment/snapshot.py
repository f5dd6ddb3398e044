"""One snapshot: a folder with a manifest, arrays, and users' pickles. See `docs/snapshots.md`."""

import functools
import hashlib
import io
import itertools
import json
import os
import re
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import metarl_tf
from metarl_tf.core.files import replace_synced, sync_folder, write_synced
from metarl_tf.saving.chunks import Arrays, Chunk
from metarl_tf.saving.codec import Decoder, Encoder, codec_of
from metarl_tf.saving.migrations import FORMAT_VERSION, migrate

MANIFEST = 'manifest.json'
ARRAYS = 'arrays.npz'
PICKLES = 'objects.pkl'
PARTIAL = '.partial'
CHUNKS = 'chunks'
"""The folder, beside a run's snapshots, of the chunks that they share."""


class SnapshotError(ValueError):
    """A run cannot be loaded."""


class DamagedSnapshotError(SnapshotError):
    """One of a snapshot's files is not as it was written."""


class Contents:
    """Named entries, encoded as they stand now, to be written now or later.

    Attributes:
        failures: Why each object that could not be stored was left out, by its path.
    """

    def __init__(self, entries: Mapping[str, Any]) -> None:
        self._encoder = Encoder()
        self._nodes = self._encoder.entries(entries)
        self.failures = self._encoder.failures

    def amend(self, name: str, **plain: bool) -> None:
        """Add flags to an entry that is a dict."""
        self._nodes[name].update(plain)

    def write(self, folder: Path, **facts: Any) -> None:
        """Create a snapshot that, whatever happens, is either whole and on the disk or absent."""
        pickles = self._encoder.pickles
        files = {ARRAYS: _archive(self._encoder.arrays), PICKLES: b''.join(pickles)}
        manifest = {
            'format_version': FORMAT_VERSION,
            'library_version': metarl_tf.__version__,
            **facts,
            'files': {name: _digest(data) for name, data in files.items()},
            'chunks': _write_chunks(self._encoder.chunks, folder.with_name(CHUNKS)),
            'pickle_offsets': [0, *itertools.accumulate(map(len, pickles))],
            'entries': self._nodes,
        }
        manifest['checksum'] = _checksum(manifest)
        files[MANIFEST] = json.dumps(manifest).encode()

        partial = folder.with_name(PARTIAL)
        shutil.rmtree(partial, ignore_errors=True)
        try:
            partial.mkdir(parents=True)
            for name, data in files.items():
                write_synced(partial / name, data)
            sync_folder(partial)
            partial.rename(folder)
            sync_folder(folder.parent)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


class Snapshot:
    """A snapshot whose manifest and arrays have been read, found whole and brought up to date.

    Args:
        folder: Its folder.
        check_pickles: Read and check the file of pickles now, instead of when one is needed.
        check_chunks: Check its chunks of replay buffers now too.
    """

    def __init__(
        self, folder: Path, *, check_pickles: bool = False, check_chunks: bool = False
    ) -> None:
        self.folder = folder
        self.manifest = _read_manifest(folder / MANIFEST)
        self._arrays = _unarchive(self._read(ARRAYS))
        migrate(self.manifest['entries'], codec_of(self._arrays), self.manifest['format_version'])
        self._pickles = self._read(PICKLES) if check_pickles else None
        self._chunks = self.manifest.get('chunks', [])
        if check_chunks:
            for digest in self._chunks:
                _read_checked(chunk_path(folder.parent, digest), digest)

    @property
    def run_dir(self) -> Path:
        """The folder of the run that it belongs to."""
        return self.folder.parent.parent

    def entries(self, *, trusted: bool, replacements: Mapping[str, Any] | None = None) -> Decoder:
        """Return the entries, built on demand. Only if `trusted` is anything unpickled."""
        read_pickle = self._read_pickle if trusted else None
        chunks = [Chunk(functools.partial(self._read_chunk, name), name) for name in self._chunks]
        return Decoder(self.manifest['entries'], self._arrays, read_pickle, replacements, chunks)

    def _read_chunk(self, digest: str) -> Arrays:
        return _unarchive(_read_checked(chunk_path(self.folder.parent, digest), digest))

    def _read_pickle(self, index: int) -> bytes:
        if self._pickles is None:
            self._pickles = self._read(PICKLES)
        start, end = self.manifest['pickle_offsets'][index : index + 2]
        return self._pickles[start:end]

    def _read(self, name: str) -> bytes:
        return _read_checked(self.folder / name, self.manifest['files'][name])


def chunk_path(snapshots: Path, digest: str) -> Path:
    """Return the file of a chunk, given the folder of a run's snapshots."""
    if not re.fullmatch('[0-9a-f]{64}', digest):
        raise DamagedSnapshotError(f'A manifest in {snapshots} is damaged: {digest!r} is no chunk.')
    return snapshots / CHUNKS / f'{digest}.npz'


def chunks_of(folder: Path) -> list[str]:
    """Return the digests of the chunks that a snapshot needs: none, if its manifest is damaged."""
    try:
        return _read_manifest(folder / MANIFEST).get('chunks', [])
    except DamagedSnapshotError:
        return []


def _write_chunks(chunks: Sequence[Chunk], store: Path) -> list[str | None]:
    """Write the chunks that the store lacks, and return the digests of all."""
    present = {name.removesuffix('.npz') for name in os.listdir(store)} if store.exists() else ()  # noqa: PTH208
    for chunk in chunks:
        if chunk.digest not in present:
            data = _archive(chunk.read())
            digest = _digest(data)
            store.mkdir(parents=True, exist_ok=True)
            # A file of this name is replaced, since it may be the damaged one of an earlier try.
            replace_synced(chunk_path(store.parent, digest), data)
            chunk.digest = digest
    return [chunk.digest for chunk in chunks]


def _read_checked(path: Path, digest: str) -> bytes:
    data = _read_bytes(path)
    if _digest(data) != digest:
        raise DamagedSnapshotError(f'{path} is damaged: it does not match its checksum.')
    return data


def _read_manifest(path: Path) -> dict[str, Any]:
    data = _read_bytes(path)
    try:
        manifest = json.loads(data)
        version = int(manifest['format_version'])
        checksum = manifest.pop('checksum', None)
    except (ValueError, KeyError, TypeError):
        raise DamagedSnapshotError(f'{path} is damaged: it is not a whole manifest.') from None
    if version > FORMAT_VERSION:
        raise SnapshotError(
            f'{path} has snapshot format {version}, which is newer than the {FORMAT_VERSION} that '
            f'metarl_tf {metarl_tf.__version__} reads. Upgrade metarl_tf.'
        )
    if checksum != _checksum(manifest):
        raise DamagedSnapshotError(f'{path} is damaged: it does not match its checksum.')
    return manifest


def _read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise DamagedSnapshotError(f'{path} is missing.') from None


def _archive(arrays: Mapping[str, np.ndarray]) -> bytes:
    """Return an `.npz` file. `np.savez` would take some names for its own arguments."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, 'w') as archive:
        for name, array in arrays.items():
            with archive.open(f'{name}.npy', 'w', force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return file.getvalue()


def _unarchive(data: bytes) -> Arrays:
    with np.load(io.BytesIO(data), allow_pickle=False) as archive:
        return dict(archive)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _checksum(manifest: dict[str, Any]) -> str:
    return _digest(json.dumps(manifest).encode())
