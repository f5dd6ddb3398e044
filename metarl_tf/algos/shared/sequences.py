"""A batch as the sequences that returns run along, and their advantages under a baseline.

A sequence is an episode, a fragment of one, or a whole RL2 trial.

Axes: N sequences, S steps, P positions. The positions are the steps, laid end to end, with the
final observation after each sequence that bootstraps from it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from metarl_tf.baselines import Baseline
from metarl_tf.baselines.baseline import Path
from metarl_tf.core import infos, pictures, spaces
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.specs import smallest_limit
from metarl_tf.ops.returns import explained_variance, generalized_advantages, trial_advantages

_FITTING_ROUNDS = 2


@dataclass(frozen=True)
class Sequences:
    """What a policy gradient needs from a batch.

    Attributes:
        inputs: [P, O], flat observations; or with `pictures_of`, [P] objects, which are the batch's
            own values and take no more memory.
        is_step: [P], false at final observations.
        clock: [P, 2], as `Baseline` defines it; None unless the sequences are trials.
        actions: [S, ...].
        rewards: [S].
        lengths: [N], in steps.
        bootstraps: [N], whether the return goes on after the last step.
        initial_states: [N, H], the actor's state at the first step. H is 0 if there is no memory,
            or if it is a cache that is blank in every row.
        state_size: The width of the policy's state, which is 0 if it has no memory.
        pictures_of: The space of the observations, if their pictures are to stay `uint8`.
        max_length: The most steps that a sequence could have; None if there is no time limit.
        n_open: How many more sequences a batch of this size could finish after it has its steps.
        episode_lengths: [N, E], those of each trial's episodes; None unless they are trials.
        most_steps: How many steps a batch could have, once a `Layout` has said.
    """

    inputs: np.ndarray
    is_step: np.ndarray
    clock: np.ndarray | None
    actions: np.ndarray
    rewards: np.ndarray
    lengths: np.ndarray
    bootstraps: np.ndarray
    initial_states: np.ndarray
    max_length: int | None
    n_open: int
    state_size: int
    pictures_of: spaces.Space = None
    episode_lengths: np.ndarray | None = None
    most_steps: int | None = None

    @classmethod
    def of_episodes(cls, batch: EpisodeBatch, state_size: int, packs: bool = False) -> 'Sequences':
        """Make each episode or fragment a sequence, which bootstraps unless the env terminated."""
        space = batch.env_spec.observation_space
        packs = packs and bool(pictures.pictures_in(space))
        bootstraps = ~batch.terminals[batch.ends]
        after = batch.ends[bootstraps] + 1
        inputs = _inputs(space, batch.observations, packs)
        finals = _inputs(space, batch.last_observations, packs)[bootstraps]
        limit, known = batch.env_spec.max_episode_length, batch.episode_infos
        n_open = len(np.unique(known['slot'])) if 'slot' in known else len(batch.lengths)
        if 'finished' in known:  # Fragments stop at an exact number of steps in each slot.
            limit = smallest_limit(limit, int(np.bincount(known['slot'], batch.lengths).max()))
            n_open = 0
        return cls(
            inputs=np.insert(inputs, after, finals, axis=0),
            is_step=np.insert(np.ones(len(inputs), bool), after, False),
            clock=None,
            actions=batch.actions,
            rewards=batch.rewards,
            lengths=batch.lengths,
            bootstraps=bootstraps,
            initial_states=_states(batch, 1, state_size),
            max_length=limit and int(max(limit, batch.lengths.max())),
            n_open=n_open,
            state_size=state_size,
            pictures_of=space if packs else None,
        )

    @classmethod
    def of_trials(
        cls, batch: EpisodeBatch, state_size: int, episodes: int, packs: bool = False
    ) -> 'Sequences':
        """Make each run of `episodes` episodes one sequence, after which nothing follows."""
        space = batch.env_spec.observation_space
        packs = packs and bool(pictures.pictures_in(space))
        limit = max(batch.env_spec.max_episode_length or 0, batch.lengths.max())
        lengths = batch.lengths.reshape(-1, episodes).sum(axis=1)
        return cls(
            inputs=_inputs(space, batch.observations, packs),
            is_step=np.ones(len(batch.rewards), bool),
            clock=trial_clock(batch, episodes, limit),
            actions=batch.actions,
            rewards=batch.rewards,
            lengths=lengths,
            bootstraps=np.zeros(len(lengths), bool),
            initial_states=_states(batch, episodes, state_size),
            max_length=batch.env_spec.max_episode_length and int(limit) * episodes,
            n_open=0,
            state_size=state_size,
            pictures_of=space if packs else None,
            episode_lengths=batch.lengths.reshape(-1, episodes),
        )

    def at_positions(self, values: np.ndarray) -> np.ndarray:
        """Return [S, ...] values as [P, ...]. A final observation gets those of the last step."""
        return values if len(values) == len(self.is_step) else values[self.is_step.cumsum() - 1]


def trial_clock(batch: EpisodeBatch, episodes: int, limit: int) -> np.ndarray:
    """Return [S, 2]: the shares of its trial and of its episode that lie before each step."""
    in_episode = (np.arange(len(batch.rewards)) - np.repeat(batch.starts, batch.lengths)) / limit
    episode = np.repeat(np.arange(len(batch.lengths)) % episodes, batch.lengths)
    return np.stack([(episode + in_episode) / episodes, in_episode], 1).astype(np.float32)


def _inputs(space: spaces.Space, values: np.ndarray, packs: bool) -> np.ndarray:
    return infos.objects(list(values)) if packs else spaces.network_input(space, values)


def _states(batch: EpisodeBatch, episodes: int, size: int) -> np.ndarray:
    """Return the state at the start of each run of so many episodes."""
    starts, known = batch.starts[::episodes], batch.episode_infos
    # An actor's state is no memory if the body has none: it is a latent, say.
    if size and 'state' in batch.agent_infos:
        return batch.agent_infos['state'][starts]
    if size and known.get('episode', np.zeros(1))[::episodes].any():
        raise ValueError(
            'This memory is too large for a batch to record, so it must start each sequence blank. '
            'To keep it from one episode to the next, use RL2PPO or RL2TRPO.'
        )
    if size and 'earlier_state' in known:
        blank = np.zeros(size, np.float32)
        return np.array([blank if state is None else state for state in known['earlier_state']])
    return np.zeros((len(starts), 0), np.float32)


class Estimates(NamedTuple):
    """What a baseline makes of a batch before it is fitted to it. Each is [S]."""

    advantages: np.ndarray
    returns: np.ndarray
    values: np.ndarray

    def metrics(self, prefix: str) -> dict[str, float]:
        """Return scalars that say how good the baseline is."""
        return {
            f'{prefix}/AverageValue': float(self.values.mean()),
            f'{prefix}/ExplainedVariance': explained_variance(self.values, self.returns),
        }


def estimate_advantages(
    baseline: Baseline, path: Path, sequences: Sequences, discount: float, gae_lambda: float
) -> Estimates:
    """Estimate the advantages of the sequences' rewards. `path` has a row for each position."""
    predictions, is_step = baseline.predict(path), sequences.is_step
    values, final_values = predictions[is_step], np.zeros(len(sequences.lengths))
    final_values[sequences.bootstraps] = predictions[~is_step]
    advantages = _advantages(sequences, values, final_values, discount, gae_lambda)
    return Estimates(advantages, advantages + values, values)


def fit_baseline(
    baseline: Baseline, path: Path, sequences: Sequences, discount: float, returns: np.ndarray
) -> None:
    """Fit a baseline to `returns`, or, if it fits afresh, to Monte Carlo returns."""
    is_step, lengths, bootstraps = sequences.is_step, sequences.lengths, sequences.bootstraps
    steps = {k: x[is_step] if bootstraps.any() else x for k, x in path.items()}
    steps['lengths'] = lengths
    baseline.reserve(sequences.most_steps)
    if not baseline.fits_afresh:
        baseline.fit([steps | {'returns': returns}])
        return
    # A regression that is fed its own values for ever diverges where episodes drift outward. So it
    # starts from the value of the mean reward each time, and takes a few rounds only.
    rewards, finals = sequences.rewards, {name: array[~is_step] for name, array in path.items()}
    tails = bootstraps * (rewards.mean() / (1 - discount) if discount < 1 else 0.0)
    for round_ in range(_FITTING_ROUNDS if bootstraps.any() else 1):
        if round_:
            tails[bootstraps] = baseline.predict(finals)
        sums = _advantages(sequences, 0 * rewards, tails, discount, gae_lambda=1)
        baseline.fit([steps | {'returns': sums}])


def _advantages(
    sequences: Sequences,
    values: np.ndarray,
    final_values: np.ndarray,
    discount: float,
    gae_lambda: float,
) -> np.ndarray:
    rewards, episodes = sequences.rewards, sequences.episode_lengths
    if episodes is not None:
        return trial_advantages(rewards, values, episodes, discount, gae_lambda)
    lengths = sequences.lengths
    return generalized_advantages(rewards, values, final_values, lengths, discount, gae_lambda)
