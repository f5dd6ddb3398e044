"""Released import paths that lead to another module. Users' scripts and pickles name them."""

import importlib
import importlib.abc
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    'algos.advantages': 'algos.shared.advantages',
    'algos.algorithm': 'algorithm',
    'algos.mirror': 'algos.shared.mirror',
    'algos.off_policy': 'algos.shared.off_policy',
    'algos.policy_gradient': 'algos.shared.policy_gradient',
    'algos.replay': 'algos.shared.replay',
    'algos.sequences': 'algos.shared.sequences',
    'batches': 'core.batches',
    'checks': 'core.checks',
    'engines.cluster': 'core.engines.cluster',
    'engines.engine': 'core.engines.engine',
    'engines.local': 'core.engines.local',
    'envs.bandit': 'envs.families.bandit',
    'envs.half_cheetah': 'envs.families.half_cheetah',
    'envs.mazes': 'envs.families.mazes',
    'envs.metaworld_benchmark': 'envs.families.metaworld_benchmark',
    'envs.metaworld_env': 'envs.families.metaworld_env',
    'envs.point': 'envs.families.point',
    'envs.transform': 'envs.transformed',
    'envs.tasks': 'envs.families.task_dicts',
    'experiment.novel_policies': 'algos.novel_policies',
    'extras': 'core.extras',
    'imports': 'core.imports',
    'infos': 'core.infos',
    'layout': 'core.run_files',
    'metrics': 'core.metrics',
    'moments': 'core.moments',
    'networks.initializers': 'ops.initializers',
    'networks.memory': 'memories.recurrent',
    'outcomes': 'core.outcomes',
    'protocols': 'core.contracts',
    'replay_buffer.memory': 'core.room',
    'runtime': 'core.runtime',
    'sampler.embedding_worker': 'sampler.workers',
    'sampler.env_update': 'tasks.env_update',
    'sampler.evaluator': 'evaluation.evaluator',
    'sampler.meta_evaluator': 'evaluation.meta_evaluator',
    'sampler.meta_test_result': 'evaluation.meta_test_result',
    'sampler.metaworld_sampler': 'tasks.metaworld',
    'sampler.pearl_worker': 'sampler.workers',
    'sampler.task_sampler': 'tasks.samplers',
    'seeding': 'core.seeding',
    'spaces': 'core.spaces',
    'specs': 'core.specs',
    'tables': 'core.tables',
}
"""The module that each path leads to, both without the package's name."""


class MovedModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports the paths of `MOVED`, once it is on `sys.meta_path`."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        """Claim a path that has moved."""
        package, _, rest = name.partition('.')
        return ModuleSpec(name, self) if package == 'metarl_tf' and rest in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        """Put the module that the path leads to in its place."""
        home = MOVED[module.__name__.removeprefix('metarl_tf.')]
        sys.modules[module.__name__] = importlib.import_module(f'metarl_tf.{home}')
