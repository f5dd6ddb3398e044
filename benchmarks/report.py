"""The time and size of a report on 100 runs of 10,000 epochs, beside pandas reading the files.

python -m benchmarks.report
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import results

N_RUNS, N_EPOCHS, N_COLUMNS = 100, 10_000, 30


def write_runs(folder: Path) -> None:
    """Write made-up runs with as many columns as RL2's, and full-precision numbers."""
    rng, epochs = np.random.default_rng(0), np.arange(N_EPOCHS)
    others = {f'Policy/Metric{i}': rng.normal(size=N_EPOCHS) for i in range(N_COLUMNS - 5)}
    rest = pd.DataFrame(others).to_csv(index=False).splitlines()
    for number in range(N_RUNS):
        returns = -100 * np.exp(-epochs / rng.uniform(1e3, 5e3)) + rng.normal(0, 5, N_EPOCHS)
        table = {
            'Epoch': epochs,
            'TotalEnvSteps': 4000 * (epochs + 1),
            'Evaluation/AverageReturn': returns,
            'MetaTest/AverageReturn': np.where(epochs % 10 == 9, returns - 5, np.nan),
            'Time/Total': rng.uniform(0.4, 0.6, N_EPOCHS).cumsum(),
        }
        lines = zip(pd.DataFrame(table).to_csv(index=False).splitlines(), rest, strict=True)
        (run := folder / str(number)).mkdir(parents=True)
        (run / 'progress.csv').write_text(''.join(f'{left},{right}\n' for left, right in lines))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        runs, out = Path(name, 'runs'), Path(name, 'report')
        write_runs(runs)
        for n_groups in (1, 20, 100):
            for number in range(N_RUNS):
                variant = {'seed': number // n_groups, 'rate': number % n_groups}
                (runs / str(number) / 'variant.json').write_text(json.dumps(variant))
            start = time.perf_counter()
            for path in runs.glob('*/progress.csv'):
                pd.read_csv(path)
            middle = time.perf_counter()
            command = [sys.executable, '-m', 'metarl_tf', 'report', runs, '--out', out]
            subprocess.run(command, check=True)
            figures = {
                'seconds': round(time.perf_counter() - middle, 1),
                'pandas_reading_seconds': round(middle - start, 1),
                'page_mb': round((out / 'index.html').stat().st_size / 1e6, 2),
                'all_files_mb': round(sum(path.stat().st_size for path in out.iterdir()) / 1e6, 2),
            }
            results.store('report', f'{n_groups} groups', figures)
            print(n_groups, figures, flush=True)


if __name__ == '__main__':
    main()
