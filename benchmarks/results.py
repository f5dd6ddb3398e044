"""Raw results, kept as one JSON file for each benchmark."""

import json
import os
import platform
from pathlib import Path
from typing import Any

import filelock

FOLDER = Path(__file__).parent / 'results'


def load(benchmark: str, folder: Path = FOLDER) -> dict[str, dict[str, Any]]:
    path = folder / f'{benchmark}.json'
    return json.loads(path.read_text()) if path.exists() else {}


def store(benchmark: str, key: str, result: dict[str, Any], folder: Path = FOLDER) -> None:
    """Add or replace one result, with the machine and, unless it has its own, our versions."""
    if not result.keys() & {'versions', 'failed'}:
        from metarl_tf.describing import versions  # Slow to import.

        result = result | {'versions': versions()}
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / '.lock'):
        stored = load(benchmark, folder) | {key: result | {'machine': _machine()}}
        lines = (f'{json.dumps(name)}: {json.dumps(stored[name])}' for name in sorted(stored))
        partial = folder / f'.{benchmark}.partial'
        partial.write_text('{\n' + ',\n'.join(lines) + '\n}\n')
        partial.replace(folder / f'{benchmark}.json')


def _machine() -> str:
    info = Path('/proc/cpuinfo')
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(': ')[2] for line in lines if line.startswith('model name')]
    # Virtual machines give one name to several generations.
    vectors = ' with AVX-512' * any('avx512f' in line for line in lines)
    return f'{names[0] if names else platform.machine()}{vectors}, {os.cpu_count()} cores'
