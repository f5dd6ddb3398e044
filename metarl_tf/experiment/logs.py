"""A run's files of metrics and messages, as dowel outputs that can carry on after a resume."""

import contextlib
import csv
import io
import numbers
import re
import time
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import dowel
import numpy as np
from matplotlib.figure import Figure
from tensorboardX import summary
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter
from tensorboardX.utils import figure_to_image

from metarl_tf.core.files import EVENTS, PROGRESS, STEPS, TEXT_LOG, replace_synced, write_synced
from metarl_tf.core.tables import (
    MUST_BE_NUMBERS,
    as_text,
    decimal_marks,
    decode,
    find_header,
    plain_number,
    respelled,
)


def scalars(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the numbers and strings among some values, with 0-d arrays and tensors as numbers."""
    items = {
        key: np.asarray(value).item() if getattr(value, 'shape', None) == () else value
        for key, value in values.items()
    }
    return {key: value for key, value in items.items() if isinstance(value, numbers.Real | str)}


class ProgressCsv:
    """One row an epoch. Columns keep the order in which they first came, and gaps are blank.

    Args:
        path: The file.
        keep_rows: How many of the rows that are in it already still hold.
    """

    def __init__(self, path: Path, keep_rows: int) -> None:
        self._path = path
        self._written: tuple[bytes, int] | None = None
        self._columns, rows = self._read()
        if len(rows) < keep_rows:
            warnings.warn(f'{path} has only {len(rows)} of its {keep_rows} rows.', stacklevel=2)
        self._rewrite(rows[:keep_rows])

    def append(self, values: Mapping[str, Any]) -> None:
        """Add a row, and wait until it is on the disk."""
        row = {as_text(key): as_text(value) for key, value in values.items()}
        if self._outline() == self._written and row.keys() <= set(self._columns):
            write_synced(self._path, self._format([row], header=False), 'ab')
            self._written = self._outline()
        else:
            columns, rows = self._read()
            names = dict(zip(columns, respelled(columns, row), strict=True))
            rows = [{names[name]: x for name, x in each.items() if name} for each in rows]
            self._columns = list(dict.fromkeys([*names.values(), *row]))
            self._rewrite([*rows, row])

    def _read(self) -> tuple[list[str], list[dict[str, Any]]]:
        """Return the columns and rows. If another program has saved them, keep its file too."""
        data = self._path.read_bytes() if self._path.exists() else b''
        text = decode(data)
        start, delimiter, names = find_header(text) or (len(text), ',', [])
        found, *lines = [*csv.reader(io.StringIO(text[start:], ''), delimiter=delimiter)] or [[]]
        n_lines = sum(any(line) for line in lines)
        lines = [line for line in lines if re.search(r'\d', ''.join(line))]  # Not notes or units.
        marks = decimal_marks(text[start:], delimiter)
        try:
            numeric = [i for i, name in enumerate(names) if MUST_BE_NUMBERS.match(name)]
            cells = (cell for line in lines for i in numeric for cell in line[i : i + 1])
            if not data or (
                data.startswith(b'Epoch,')
                and len(lines) == n_lines
                and all(plain_number(x, marks) == x for x in cells)
            ):
                names = found
            else:
                lines = [[plain_number(cell, marks) for cell in line] for line in lines]
                copy = self._path.with_name(f'{self._path.stem}_edited_{time.time_ns()}.csv')
                write_synced(copy, data)
                warnings.warn(f'{self._path} was edited. It is kept as {copy.name}.', stacklevel=2)
        except ValueError as error:
            raise ValueError(f'{self._path} cannot be carried on: {error}') from None
        return [*filter(None, names)], [dict(zip(names, line, strict=False)) for line in lines]

    def _rewrite(self, rows: list[dict[str, Any]]) -> None:
        self._columns = self._columns if rows else []
        replace_synced(self._path, self._format(rows, header=bool(rows)))
        self._written = self._outline()

    def _outline(self) -> tuple[bytes, int] | None:
        """Return the first line and the size, which show if another program has saved the file."""
        with contextlib.suppress(FileNotFoundError), self._path.open('rb') as file:
            return file.readline(), file.seek(0, io.SEEK_END)
        return None

    def _format(self, rows: list[dict[str, Any]], header: bool) -> bytes:
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, extrasaction='ignore')
        if header:
            writer.writeheader()
        writer.writerows(rows)
        return text.getvalue().encode(errors='backslashreplace')


class TensorBoardEvents:
    """Numbers, strings, figures and `dowel.Histogram`s, against env steps.

    It writes in the calling thread, so that a full disk is an error and not a hang.

    Args:
        folder: Where the new event file goes.
        env_steps: TensorBoard drops what older files hold from after this step.
    """

    def __init__(self, folder: Path, env_steps: int) -> None:
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        self._writer = RecordWriter(str(folder / f'{EVENTS}.{seconds}.{nanoseconds:09}'))
        self._write(file_version='brain.Event:2')
        self._write(step=env_steps + 1, session_log=SessionLog(status=SessionLog.START))

    def append(self, values: Mapping[str, Any]) -> None:
        """Add one epoch's values."""
        items = []
        for tag, value in (dict(values) | scalars(values)).items():
            if isinstance(value, numbers.Real):
                items.append(Summary.Value(tag=tag, simple_value=float(value)))
            elif isinstance(value, str):
                # TensorBoard reads text as Markdown, in which indented lines stay as they are.
                items += summary.text(tag, ''.join(f'    {x}\n' for x in value.splitlines())).value
            elif isinstance(value, dowel.Histogram):
                items += summary.histogram(tag, np.asarray(value, float), 'auto').value
            elif isinstance(value, Figure):
                items += summary.image(tag, figure_to_image(value)).value
            else:
                warnings.warn(f'{tag} is not logged: it is a {type(value).__name__}.', stacklevel=2)
        self._write(step=values[STEPS], summary=Summary(value=items))

    def close(self) -> None:
        """Close the file."""
        self._writer.close()

    def _write(self, **fields: Any) -> None:
        self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._writer.flush()


class RunLogs(dowel.LogOutput):
    """The text log, which takes `dowel.logger`'s messages, and the two files of metrics."""

    def __init__(self, folder: Path, epoch: int, env_steps: int) -> None:
        self._files = contextlib.ExitStack()
        self._csv = ProgressCsv(folder / PROGRESS, keep_rows=epoch)
        self._events = TensorBoardEvents(folder, env_steps)
        self._files.callback(self._events.close)
        self._text = (folder / TEXT_LOG).open('a', encoding='utf-8', errors='backslashreplace')
        self._files.callback(self._text.close)

    @property
    def types_accepted(self) -> tuple[type, ...]:
        """Messages. The trainer hands over each epoch's table itself, exactly once."""
        return (str,)

    def record(self, data: str, prefix: str = '') -> None:
        """Write a message to the text log."""
        self._text.write(f'{time.strftime("%Y-%m-%d %H:%M:%S")} | {prefix}{data}\n')
        self._text.flush()

    def append(self, values: Mapping[str, Any]) -> None:
        """Write one epoch's metrics."""
        self._csv.append(scalars(values))
        self._events.append(values)

    def close(self) -> None:
        """Close the files. Each write was flushed, so a failure here was reported there."""
        with contextlib.suppress(OSError):
            self._files.close()


@contextlib.contextmanager
def attached(output: dowel.LogOutput) -> Iterator[Any]:
    """Add an output to `dowel.logger`, and afterwards remove and close it."""
    dowel.logger.add_output(output)
    try:
        yield output
    finally:
        dowel.logger._outputs[:] = [other for other in dowel.logger._outputs if other is not output]
        output.close()
