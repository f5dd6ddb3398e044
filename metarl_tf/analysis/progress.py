"""Reading a run's progress: its own record, or a CSV file that a spreadsheet may have saved."""

import io
import re
from pathlib import Path

import pandas as pd

from metarl_tf.analysis.tables import Form, ProgressError, read_bytes, read_table, respelled
from metarl_tf.core.files import RECORD, RETURN, SECONDS, STEPS, from_text

_COMMON_COLUMNS = (
    'Epoch',
    STEPS,
    SECONDS,
    RETURN,
    'Evaluation/SuccessRate',
    'MetaTest/AverageReturn',
    'MetaTest/SuccessRate',
)
_GARAGE_COLUMNS = {RETURN: ('Average/AverageReturn', 'AverageReturn'), SECONDS: ('Time',)}
_FORM = Form(
    names=_COMMON_COLUMNS,
    in_header=(STEPS, 'Epoch', 'Iteration', 'AverageReturn'),
    numbers=re.compile(rf'Epoch|{STEPS}|Time/.*|.*(Return|SuccessRate)'),
)


def read_progress(path: Path) -> pd.DataFrame:
    """Return the rows of a run's record or of a CSV file. Gaps are NaN.

    A last row that is half written is left out.
    """
    frame = _read_record(path) if path.name == RECORD else _read_csv(path)
    for name in frame.select_dtypes(exclude=['number', 'bool']):
        frame[name] = frame[name].map(from_text, na_action='ignore')
    return frame.rename(columns=from_text)


def read_cells(path: Path) -> pd.DataFrame:
    """Return a CSV file's cells as text, with each number written as Python reads it."""
    return read_table(path, _FORM, keep_text=True).reset_index(drop=True)


def _read_record(path: Path) -> pd.DataFrame:
    data = read_bytes(path)
    whole_rows = data[: data.rfind(b'\n') + 1]
    return pd.read_csv(io.BytesIO(whole_rows), low_memory=False) if whole_rows else pd.DataFrame()


def _read_csv(path: Path) -> pd.DataFrame:
    frame = read_table(path, _FORM).reset_index(drop=True)
    for name, garage_names in _GARAGE_COLUMNS.items():
        if name not in frame:
            frame.columns = pd.Index(respelled([*frame], garage_names))
            present = [each for each in garage_names if each in frame]
            frame = frame.rename(columns=dict.fromkeys(present[:1], name))
    for name in frame.select_dtypes(exclude=['number', 'bool']):
        numbers = pd.to_numeric(frame[name], errors='coerce')
        words = frame[name][numbers.isna()].dropna()
        if words.empty:
            frame[name] = numbers
        elif _FORM.numbers.fullmatch(str(name)):
            raise ProgressError(
                f'{path} has {words.iloc[0]!r:.40} in row {words.index[0] + 1} of {name}, which is '
                'not a number.'
            )
        else:
            frame[name] = frame[name].dropna().astype(str).str.strip()
    return frame
