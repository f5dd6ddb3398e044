"""The peers' virtual environments, and earlier revisions of our own package."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
TORCH, PHYSICS = 'torch==2.13.0', 'gymnasium[mujoco]==1.4.0'
RECIPES = {
    'garage': [
        'pip<24 setuptools<66 wheel<0.40',
        'tensorflow-cpu==2.4.4 tensorflow-probability==0.12.2 gym==0.17.2 akro==0.0.8 dowel==0.0.3 '
        'cma==2.7.0 click psutil setproctitle protobuf<3.21 scikit-image<0.19 '
        'torch==1.7.1 torchvision==0.8.2 ray==1.13.0 '
        'mujoco==2.3.3',  # The last that reads this Gymnasium's Hopper and Walker2d.
        '--no-deps garage==2021.3.0 gymnasium==0.26.3 gymnasium-notices',
    ],
    'sb3': [TORCH, f'stable-baselines3==2.9.2 sb3-contrib==2.9.2 scipy {PHYSICS}'],
    'sbx': [TORCH, f'sbx-rl==0.28.0 jax==0.10.2 {PHYSICS}'],
}
"""The arguments of each call of `pip install`, in order."""


class InstallError(Exception):
    """An environment could not be made."""


def python_of(name: str | None, folder: Path) -> Path:
    """Return an environment's Python, after installing what it lacks. None stands for ours."""
    if name is None:
        return Path(sys.executable)
    python, stamp = folder / name / 'bin/python', folder / name / 'recipe.txt'
    if stamp.exists() and stamp.read_text().splitlines() == RECIPES[name]:
        return python
    print(f'Installing {name} in {folder / name}', flush=True)
    base = os.environ.get('PYTHON38', 'python3.8') if name == 'garage' else sys.executable
    commands = [[python, '-m', 'pip', 'install', '-q', *line.split()] for line in RECIPES[name]]
    if not python.exists():
        commands.insert(0, [base, '-m', 'venv', folder / name])
    hint = ' garage needs Python 3.8: set PYTHON38 to its path.' * (name == 'garage')
    for command in commands:
        try:
            subprocess.run(command, check=True, capture_output=True, text=True)
        except (OSError, subprocess.CalledProcessError) as error:
            print(getattr(error, 'stderr', error), file=sys.stderr)
            raise InstallError(f'Installing {name} failed.{hint}') from error
    stamp.write_text('\n'.join(RECIPES[name]))
    return python


def commit_of(revision: str) -> str:
    """Return the short hash that a tag, a branch or any other name of a commit stands for."""
    try:
        found = _git(
            'rev-parse', '--short=7', '--verify', '--end-of-options', revision + '^{commit}'
        )
    except (OSError, subprocess.CalledProcessError):
        raise ValueError(f'--revision: git finds no commit {revision!r} in {ROOT}.') from None
    return found.decode().strip()


def source_of(commit: str, folder: Path) -> Path:
    """Return a folder that holds our package as it was at a commit. It runs on our own Python."""
    source = folder / 'revisions' / commit
    if not source.exists():
        source.parent.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=source.parent))
        with tarfile.open(fileobj=io.BytesIO(_git('archive', commit, 'metarl_tf'))) as archive:
            archive.extractall(partial, filter='data')
        partial.rename(source)
    return source


def _git(*arguments: str) -> bytes:
    return subprocess.run(['git', *arguments], cwd=ROOT, check=True, capture_output=True).stdout
