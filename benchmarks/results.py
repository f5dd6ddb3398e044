"""Raw results, kept as one JSON file for each benchmark."""

import json
import os
import platform
from pathlib import Path
from typing import Any

import filelock

from metarl_tf.experiment.variant import versions

FOLDER = Path(__file__).parent / 'results'


def store(benchmark: str, key: str, result: dict[str, Any]) -> None:
    """Add or replace one result, with the machine and versions that gave it."""
    FOLDER.mkdir(exist_ok=True)
    path = FOLDER / f'{benchmark}.json'
    with filelock.FileLock(FOLDER / '.lock'):
        stored = json.loads(path.read_text()) if path.exists() else {}
        stored[key] = result | {'machine': _machine(), 'versions': versions()}
        lines = (f'{json.dumps(name)}: {json.dumps(stored[name])}' for name in sorted(stored))
        path.write_text('{\n' + ',\n'.join(lines) + '\n}\n')


def _machine() -> str:
    info = Path('/proc/cpuinfo')
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(': ')[2] for line in lines if line.startswith('model name')]
    return f'{names[0] if names else platform.machine()}, {os.cpu_count()} cores'
