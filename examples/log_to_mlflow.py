"""Log a run's settings and each epoch's metrics to MLflow.

It needs `pip install mlflow`. To see the run: `mlflow ui --backend-store-uri sqlite:///mlflow.db`.
MLflow reports its use to its makers, unless MLFLOW_DISABLE_TELEMETRY=true is set.
"""

import argparse
import numbers
from typing import Any

import mlflow

from metarl_tf import TFTrainer, set_seed, wrap_experiment
from metarl_tf.algos import RL2PPO
from metarl_tf.envs import MotorsEnv
from metarl_tf.experiment import SetTaskSampler, SnapshotConfig


def log_epoch(trainer: TFTrainer, metrics: dict[str, Any]) -> None:
    """Send an epoch's numbers to MLflow, against the env steps so far."""
    values = {name: x for name, x in metrics.items() if isinstance(x, numbers.Real)}
    mlflow.log_metrics(values, step=trainer.total_env_steps)


@wrap_experiment
def log_to_mlflow(ctxt: SnapshotConfig, seed: int, n_epochs: int, tracking_uri: str) -> None:
    """Train RL2-PPO within a run of MLflow's."""
    set_seed(seed)
    algo = RL2PPO(task_sampler=SetTaskSampler(MotorsEnv))
    mlflow.set_tracking_uri(tracking_uri)
    mlflow.set_experiment('motors')
    with mlflow.start_run() as run, TFTrainer(ctxt) as trainer:
        mlflow.log_params(algo.settings | {'run_seed': seed, 'run_dir': ctxt.snapshot_dir})
        trainer.setup(algo)
        trainer.train(n_epochs, callbacks=[log_epoch])
    logged = mlflow.get_run(run.info.run_id).data.metrics
    print(f'MLflow has a last return of {logged["Evaluation/AverageReturn"]:.3g}.')


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--seed', type=int, default=1)
    parser.add_argument('--n_epochs', type=int, default=20)
    parser.add_argument('--tracking_uri', default='sqlite:///mlflow.db')
    log_to_mlflow(**vars(parser.parse_args()))
