"""Meta-World's benchmarks, under their old names and both of their old interfaces."""

import re
import types
from typing import Any

from metarl_tf.compat.notices import warn_once
from metarl_tf.core import checks, imports
from metarl_tf.envs import MetaWorldSetTaskEnv

_RENAMED = {'door': 'door-open', 'ped-insert-side': 'peg-insert-side'}


class OldMetaWorldEnv(MetaWorldSetTaskEnv):
    """A benchmark as one env. As it used to, it counts each kind of env as one task."""

    @property
    def num_tasks(self) -> int:
        """The kinds of env; or the goals, if there is one kind."""
        return len(self.env_names) if len(self.env_names) > 1 else super().num_tasks


class _Benchmark:
    """Calling the class gives Meta-World's own benchmark. Its two methods give it as one env."""

    def __new__(cls, env_name: str | None = None, seed: int | None = None) -> Any:
        names = [] if env_name is None else [_modern_name(env_name)]
        return getattr(imports.require('metaworld', cls.__name__), cls.__name__)(*names, seed=seed)

    @classmethod
    def get_train_tasks(cls, task_name: str | None = None) -> OldMetaWorldEnv:
        """Return an env of the training tasks."""
        return OldMetaWorldEnv(cls.__name__, 'train', task=task_name and _modern_name(task_name))

    @classmethod
    def get_test_tasks(cls, task_name: str | None = None) -> OldMetaWorldEnv:
        """Return an env of the test tasks."""
        return OldMetaWorldEnv(cls.__name__, 'test', task=task_name and _modern_name(task_name))


BENCHMARKS = {
    name: type(name, (_Benchmark,), {'__module__': __package__})
    for name in ('ML1', 'ML10', 'ML45', 'MT1', 'MT10', 'MT50')
}
metaworld = types.SimpleNamespace(**BENCHMARKS, benchmarks=types.SimpleNamespace(**BENCHMARKS))


def _modern_name(name: str) -> str:
    known = imports.require('metaworld', name).ALL_V3_ENVIRONMENTS
    old = re.fullmatch(r'(.*)-v[12]', name)
    new = checks.choice('The task', f'{_RENAMED.get(old[1], old[1])}-v3' if old else name, known)
    if old:
        warn_once(f'{name} is gone, so this is {new}. Scores differ between the two.')
    return new
