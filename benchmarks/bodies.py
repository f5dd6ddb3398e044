"""Train meta-learners and a task-blind PPO on the ant and the walker, then test them on new tasks.

    python -m benchmarks.bodies ant_varibad ant_pearl ant_blind --seeds 1

Each run uses one thread, and carries on from its folder if it was stopped.
"""

import functools
from pathlib import Path
from typing import Any

from benchmarks import runs
from benchmarks.varibad import ENCODER
from metarl_tf import envs
from metarl_tf.algos import PEARL, PPO, VariBAD
from metarl_tf.algos.pearl import RATES
from metarl_tf.experiment import Budget, SetTaskSampler

ON_POLICY, OFF_POLICY, N_TESTS = Budget(steps=800_000), Budget(steps=200_000), 100
FAMILIES = {'ant': envs.AntDirEnv, 'walker': envs.WalkerParamsEnv}
PPO_SETTINGS: dict[str, dict[str, Any]] = {
    'ant': {'discount': 0.97, 'gae_lambda': 0.9, 'policy_args': {'init_std': 0.3}},
    'walker': {'discount': 0.99, 'gae_lambda': 0.95},
}


def family(body: str) -> Any:
    return envs.GymEnv(FAMILIES[body](), max_episode_length=200)


def meta(body: str, cls: Any, settings: Any, budget: Budget, seed: int, folder: Path) -> Any:
    tasks = SetTaskSampler(functools.partial(family, body))
    algo, rows = runs.train(lambda: (cls(task_sampler=tasks, **settings),), seed, folder, budget)
    return runs.cost(rows) | runs.by_episode(algo, tasks, N_TESTS)


def workloads(body: str) -> dict[str, Any]:
    ppo, env = PPO_SETTINGS[body], functools.partial(family, body)
    varibad = ppo | ENCODER | {'decode_state': body == 'walker', 'meta_batch_size': 16}
    alone = varibad | {'episodes_per_trial': 1}
    pearl = dict.fromkeys(RATES, 1e-3) | {'discount': ppo['discount']}
    return {
        f'{body}_varibad': functools.partial(meta, body, VariBAD, varibad, ON_POLICY),
        f'{body}_varibad_alone': functools.partial(meta, body, VariBAD, alone, ON_POLICY),
        f'{body}_pearl': functools.partial(meta, body, PEARL, pearl, OFF_POLICY),
        f'{body}_blind': functools.partial(
            runs.memoryless, env, PPO, ppo, 4000, ON_POLICY, N_TESTS
        ),
    }


if __name__ == '__main__':
    every = workloads('ant') | workloads('walker')
    runs.main(__doc__, 'bodies', every, lambda run, seed, folder: run(seed, folder))
