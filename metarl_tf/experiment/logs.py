"""A run's files of metrics and messages, as dowel outputs that can carry on after a resume."""

import contextlib
import csv
import io
import numbers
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

from metarl_tf.core.files import (
    EVENTS,
    PROGRESS,
    RECORD,
    STEPS,
    TEXT_LOG,
    as_text,
    replace_synced,
    write_synced,
)


def scalars(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the numbers and strings among some values, with 0-d arrays and tensors as numbers."""
    items = {
        key: np.asarray(value).item() if getattr(value, 'shape', None) == () else value
        for key, value in values.items()
    }
    return {key: value for key, value in items.items() if isinstance(value, numbers.Real | str)}


class ProgressCsv:
    """One row an epoch, in the run's own record and in `progress.csv`, which is a copy for users.

    Columns keep the order in which they first came, and gaps are blank. Rows are read back from
    the record, so a spreadsheet may do as it likes with the copy.

    Args:
        path: The copy. The record is beside it.
        keep_rows: How many of the rows that are there already still hold.
    """

    def __init__(self, path: Path, keep_rows: int) -> None:
        self._path = path
        self._record = path.with_name(RECORD)
        self._columns: list[str] = []
        self._stamp: tuple[int, int] | None = None
        rows = self._stored_rows()
        if len(rows) < keep_rows:
            warnings.warn(f'{path} has only {len(rows)} of its {keep_rows} rows.', stacklevel=2)
        self._replace(rows, rows[:keep_rows])

    def append(self, values: Mapping[str, Any]) -> None:
        """Add a row, and wait until the record is on the disk."""
        row = {as_text(key): as_text(value) for key, value in values.items()}
        if row.keys() <= set(self._columns) and self._stamp_of_copy() == self._stamp:
            line = _as_csv([row], self._columns, header=False)
            write_synced(self._record, line, 'ab')
            with self._path.open('ab') as file:
                file.write(line)
            self._stamp = self._stamp_of_copy()
        else:
            rows = self._stored_rows()
            self._replace(rows, [*rows, row])

    def _stored_rows(self) -> list[dict[str, Any]]:
        if self._record.exists():
            text = self._record.read_bytes().decode(errors='replace')
            return list(csv.DictReader(io.StringIO(text, newline='')))
        if not self._path.exists():
            return []
        from metarl_tf.analysis.progress import read_cells  # pandas is slow to import.

        cells = read_cells(self._path).fillna('')
        return [dict(zip(cells, row, strict=True)) for row in cells.to_numpy()]

    def _replace(self, stored: list[dict[str, Any]], rows: list[dict[str, Any]]) -> None:
        """Write both files anew. A copy that holds anything but the stored rows is kept first."""
        copy = self._path.read_bytes() if self._path.exists() else b''
        # A kill can leave the copy shorter than the record, which is no edit.
        if not _as_csv(stored, _columns_of(stored)).startswith(copy):
            kept = self._path.with_name(f'{self._path.stem}_edited_{time.time_ns()}.csv')
            write_synced(kept, copy)
            warnings.warn(f'{self._path} was edited. It is kept as {kept.name}.', stacklevel=2)
        self._columns = _columns_of(rows)
        data = _as_csv(rows, self._columns)
        replace_synced(self._record, data)
        replace_synced(self._path, data)
        self._stamp = self._stamp_of_copy()

    def _stamp_of_copy(self) -> tuple[int, int] | None:
        """Return the size and the time that show whether another program has saved the copy."""
        with contextlib.suppress(FileNotFoundError):
            status = self._path.stat()
            return status.st_size, status.st_mtime_ns
        return None


def _columns_of(rows: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _as_csv(rows: list[dict[str, Any]], columns: list[str], header: bool = True) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns)
    if header and rows:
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
