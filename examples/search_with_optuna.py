"""Search for RL2-PPO's learning rate and lambda with Optuna, which stops poor runs early.

It needs `pip install optuna`. Each run is tested on the same held-out tasks after every few epochs.
A search fits its settings to those tasks, so test the best settings on others before you report.
"""

import argparse
from typing import Any

import optuna

from metarl_tf import TFTrainer, set_seed
from metarl_tf.algos import RL2PPO
from metarl_tf.envs import MotorsEnv
from metarl_tf.experiment import MetaEvaluator, SetTaskSampler

N_TESTS = 5
"""How many times a run is tested, if it is not stopped."""


def objective(trial: optuna.Trial, n_epochs: int) -> float:
    """Train with the settings that Optuna suggests, and return the return on the held-out tasks."""
    set_seed(trial.number)
    train_tasks, held_out = SetTaskSampler(MotorsEnv).split(n_train=300, n_test=40)
    evaluator = MetaEvaluator(test_task_sampler=held_out)
    algo = RL2PPO(
        task_sampler=train_tasks,
        gae_lambda=trial.suggest_float('gae_lambda', 0.5, 1.0),
        optimizer_args={'learning_rate': trial.suggest_float('rate', 3e-4, 3e-2, log=True)},
        meta_evaluator=evaluator,
        n_epochs_per_eval=max(n_epochs // N_TESTS, 1),
    )

    def report(trainer: TFTrainer, metrics: dict[str, Any]) -> None:
        if 'MetaTest/AverageReturn' in metrics:
            trial.report(metrics['MetaTest/AverageReturn'], trainer.epochs_done)
            if trial.should_prune():
                raise optuna.TrialPruned

    with TFTrainer() as trainer:  # With no folder, it writes nothing.
        trainer.setup(algo)
        trainer.train(n_epochs, callbacks=[report])
    return float(evaluator.evaluate(algo).test_returns.mean())


def search(n_trials: int, n_epochs: int) -> optuna.Study:
    """Run the search, and print the best settings."""
    study = optuna.create_study(
        direction='maximize',
        sampler=optuna.samplers.TPESampler(seed=1),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
    )
    study.optimize(lambda trial: objective(trial, n_epochs), n_trials)
    print(f'The best return is {study.best_value:.3g}, with {study.best_params}.')
    return study


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--n_trials', type=int, default=12)
    parser.add_argument('--n_epochs', type=int, default=20)
    search(**vars(parser.parse_args()))
