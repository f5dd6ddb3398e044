"""The names of the files in a run folder, and of the columns that every run logs."""

import itertools
import os
from pathlib import Path

PROGRESS, TEXT_LOG, VARIANT = 'progress.csv', 'debug.log', 'variant.json'
EVENTS = 'events.out.tfevents'
META_TEST, EARLIER = 'meta_test', 'earlier'
VARIED = 'varied'
"""The key in `VARIANT` of the ranges that attributes are varied over."""

STEPS, SECONDS, RETURN = 'TotalEnvSteps', 'Time/Total', 'Evaluation/AverageReturn'


def check_folder(name: str, path: str | os.PathLike[str]) -> Path:
    """Return the absolute path of a folder to write to, which need not exist yet."""
    path = Path(path).expanduser().absolute()
    nearest = next(each for each in (path, *path.parents) if os.path.lexists(each))
    if not nearest.is_dir():
        what = 'a file' if nearest.exists() else 'a broken link'
        raise NotADirectoryError(f'{name} must be a folder, but {nearest} is {what}. Name another.')
    return path


def new_earlier_folder(folder: Path) -> Path:
    """Make a subfolder to move things aside to: `earlier/1`, or the next number that is free."""
    paths = (folder / EARLIER / str(number) for number in itertools.count(1))
    path = next(path for path in paths if not path.exists())
    path.mkdir(parents=True)
    return path
