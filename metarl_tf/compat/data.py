"""Specs, steps, batches and their logging, under their old spellings."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from dowel import tabular

from metarl_tf.compat.translation import Arguments, Old
from metarl_tf.core import batches, metrics, spaces, specs
from metarl_tf.core.batches import StepType

OLD_COLUMNS = {'NumEpisodes': 'NumTrajs', 'TerminationRate': 'CompletionRate'}


def concat_spaces(first: Any, second: Any) -> spaces.Box:
    """Return the Box of two Boxes' flat values, side by side."""
    low, high = np.append(first.low, second.low), np.append(first.high, second.high)
    return spaces.Box(low.astype(np.float32), high.astype(np.float32))


class EmbeddingSpec(Old, specs.InOutSpec):
    latent_space = property(lambda self: self.output_space)


class TimeStep(Old, batches.TimeStep):
    @classmethod
    def adjust(cls, arguments: Arguments) -> Arguments:
        if 'terminal' in arguments:
            arguments['step_type'] = (
                StepType.TERMINAL if arguments.pop('terminal') else StepType.MID
            )
        return arguments

    @classmethod
    def from_env_step(
        cls, env_step: Any, last_observation: Any, agent_info: Any, episode_info: Any
    ) -> Self:
        """Return the transition of an `EnvStep`, given the observation that came before it."""
        shared = ('env_spec', 'action', 'reward', 'env_info', 'step_type')
        return cls(
            observation=last_observation,
            next_observation=env_step.observation,
            agent_info=agent_info,
            episode_info=episode_info,
            **{name: getattr(env_step, name) for name in shared},
        )

    def __post_init__(self) -> None:
        """Check the values as the core does, but fail with garage's message."""
        spec = specs.as_env_spec(self.env_spec)
        for name, space_name in (
            ('observation', 'observation_space'),
            ('next_observation', 'observation_space'),
            ('action', 'action_space'),
        ):
            try:
                batches.check_values(name, getattr(self, name), getattr(spec, space_name))
            except ValueError as error:
                raise ValueError(
                    f'{name} must conform to {space_name}, and so {name} should have the same '
                    f'dimensionality as it: {error}'
                ) from None
        super().__post_init__()


class EpisodeBatch(Old, batches.EpisodeBatch):
    positional = (
        'env_spec',
        'episode_infos',
        'observations',
        'last_observations',
        'actions',
        'rewards',
        'env_infos',
        'agent_infos',
        'step_types',
        'lengths',
    )


class TrajectoryBatch(Old, batches.EpisodeBatch):
    positional = (
        'env_spec',
        'observations',
        'last_observations',
        'actions',
        'rewards',
        'terminals',
        'env_infos',
        'agent_infos',
        'lengths',
    )

    @classmethod
    def adjust(cls, arguments: Arguments) -> Arguments:
        if 'terminals' in arguments:
            terminals = np.asarray(arguments.pop('terminals'))
            lengths = arguments['lengths']
            if terminals.shape != (np.sum(lengths),):
                raise ValueError(f'terminals must have shape ({np.sum(lengths)},).')
            ends = np.cumsum(lengths)
            kinds = np.full(len(terminals), StepType.MID, np.int8)
            kinds[ends - lengths] = StepType.FIRST
            kinds[ends - 1] = StepType.TIMEOUT
            arguments['step_types'] = np.where(terminals, np.int8(StepType.TERMINAL), kinds)
        return arguments

    def to_trajectory_list(self) -> list[dict[str, Any]]:
        """Return one dict of arrays for each episode."""
        return self.to_list()


def log_performance(
    itr: int, batch: Any, discount: float, prefix: str = 'Evaluation'
) -> list[float]:
    """Record what the core function does, and the old columns too."""
    return _with_old_columns(metrics.log_performance(itr, batch, discount, prefix))


def log_multitask_performance(
    itr: int, batch: Any, discount: float, name_map: Mapping[int, str] | None = None
) -> list[float]:
    """Record what the core function does, and the old columns too."""
    return _with_old_columns(metrics.log_multitask_performance(itr, batch, discount, name_map))


def _with_old_columns(returns: list[float]) -> list[float]:
    for key, value in list(tabular.as_dict.items()):
        prefix, _, column = key.rpartition('/')
        if column in OLD_COLUMNS:
            tabular.as_dict[f'{prefix}/{OLD_COLUMNS[column]}'] = value
    return returns
