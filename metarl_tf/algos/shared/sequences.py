"""A batch as the sequences that returns run along, and their advantages under a baseline.

A sequence is an episode or an RL2 trial, or the stretch of one that the batch holds.

Axes: N sequences, S steps, P positions. The positions are the steps, laid end to end, with the
final observation after each sequence that bootstraps from it.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from metarl_tf.baselines import Baseline
from metarl_tf.baselines.baseline import Path
from metarl_tf.core import checks, infos, pictures, spaces
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.specs import smallest_limit
from metarl_tf.ops.returns import Cuts, explained_variance, generalized_advantages, trial_advantages

_FITTING_ROUNDS = 2


class TrialForm(NamedTuple):
    """What all of a run's batches of trials have in common.

    Attributes:
        episodes: The episodes of a trial.
        most_trials: The most trials that a batch can have steps of.
        stretch: The steps after which a trial pauses, if it does.
        time_limit: That of the run's episodes. Some tasks may have a shorter one.
        full_trials: How many trials fill a batch if none ends early. Otherwise it may take more.
    """

    episodes: int
    most_trials: int
    stretch: int | None = None
    time_limit: int | None = None
    full_trials: int | None = None


@dataclass(frozen=True)
class Sequences:
    """What a policy gradient needs from a batch.

    Attributes:
        inputs: [P, O], flat observations; or with `pictures_of`, [P] objects, which are the batch's
            own values and take no more memory.
        is_step: [P], false at final observations.
        clock: [P, 2], as `Baseline` defines it; None unless the sequences are trials.
        rewards: [S].
        lengths: [N], in steps.
        bootstraps: [N], whether the return goes on after the last step.
        initial_states: [N, H], the actor's state at the first step. H is 0 if there is no memory,
            or if it is a cache that is blank in every row.
        state_size: The width of the policy's state, which is 0 if it has no memory.
        pictures_of: The space of the observations, if their pictures are to stay `uint8`.
        max_length: The most steps that a sequence could have; None if there is no time limit.
        n_open: How many more sequences a batch of this size could finish after it has its steps.
        first_episodes: [N], the place in the batch of each one's first episode.
        most_trials: If they are trials, how many of them a batch could have.
        full_trials: If they are trials, how many of them fill a batch when none ends early.
        episode_lengths: If they are trials, [N, E]: the steps that each of their episodes has here.
        cuts: If they are stretches of trials, where those lie. The `final_values` are yet unknown.
        most_steps: How many steps a batch could have, once a `Layout` has said.
    """

    inputs: np.ndarray
    is_step: np.ndarray
    clock: np.ndarray | None
    rewards: np.ndarray
    lengths: np.ndarray
    bootstraps: np.ndarray
    initial_states: np.ndarray
    max_length: int | None
    n_open: int
    state_size: int
    first_episodes: np.ndarray
    pictures_of: spaces.Space = None
    most_trials: int | None = None
    full_trials: int | None = None
    episode_lengths: np.ndarray | None = None
    cuts: Cuts | None = None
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
        limit = batch.env_spec.max_episode_length
        known = batch.episode_infos
        n_open = len(np.unique(known['slot'])) if 'slot' in known else len(batch.lengths)
        if 'finished' in known:  # Fragments stop at an exact number of steps in each slot.
            limit = smallest_limit(limit, int(np.bincount(known['slot'], batch.lengths).max()))
            n_open = 0
        firsts = np.arange(len(batch.lengths))
        return cls(
            inputs=np.insert(inputs, after, finals, axis=0),
            is_step=np.insert(np.ones(len(inputs), bool), after, False),
            clock=None,
            rewards=batch.rewards,
            lengths=batch.lengths,
            bootstraps=bootstraps,
            initial_states=_states(batch, firsts, state_size),
            first_episodes=firsts,
            max_length=limit and int(max(limit, batch.lengths.max())),
            n_open=n_open,
            state_size=state_size,
            pictures_of=space if packs else None,
        )

    @classmethod
    def of_trials(
        cls, batch: EpisodeBatch, state_size: int, form: TrialForm, packs: bool = False
    ) -> 'Sequences':
        """Make each trial a sequence. One that has paused bootstraps from where it will go on."""
        space = batch.env_spec.observation_space
        packs = packs and bool(pictures.pictures_in(space))
        parts = _TrialParts.of(batch, form.episodes)
        lasts = np.flatnonzero(
            parts.pauses | (parts.finished & (parts.places == form.episodes - 1))
        )
        firsts = np.append(0, lasts[:-1] + 1)
        lengths = np.add.reduceat(batch.lengths, firsts)
        episode_lengths = np.zeros((len(firsts), form.episodes), np.int64)
        owners = np.repeat(np.arange(len(firsts)), lasts + 1 - firsts)
        episode_lengths[owners, parts.places] = batch.lengths

        elapsed = parts.earlier_steps + batch.lengths
        in_stretches = 'resumes_from' in batch.episode_infos and form.stretch is not None
        limit = int(
            max(form.time_limit or 0, batch.env_spec.max_episode_length or 0, elapsed.max())
        )
        if in_stretches and batch.env_spec.max_episode_length is None:
            limit = checks.MAX_OPEN_EPISODE  # So that the clock keeps its pace across a pause.
        max_length = batch.env_spec.max_episode_length and limit * form.episodes
        inputs = _inputs(space, batch.observations, packs)
        is_step = np.ones(len(inputs), bool)
        clock = trial_clock(batch, form.episodes, limit)
        most_trials, cuts = form.most_trials, None
        if in_stretches and form.stretch:
            most_trials *= math.ceil(limit * form.episodes / form.stretch)
            max_length = form.stretch if lengths.max() <= form.stretch else max_length
            # Episodes that are cut count towards the steps, but not towards the number of ends.
            mean_length = min(elapsed.sum() / max(parts.finished.sum(), 1), limit)
            no_values = np.zeros(len(firsts))
            cuts = Cuts(parts.earlier_steps[firsts], no_values, ~parts.finished[lasts], mean_length)
        if parts.pauses.any():
            paused, after = parts.pauses, batch.ends[parts.pauses] + 1
            finals = spaces.stack(space, list(batch.episode_infos['resumes_from'][paused]))
            inputs = np.insert(inputs, after, _inputs(space, finals, packs), axis=0)
            is_step = np.insert(is_step, after, False)
            next_places, next_times = parts.places + parts.finished, elapsed * ~parts.finished
            final_clock = _clock(next_places, next_times / limit, form.episodes)[paused]
            clock = np.insert(clock, after, final_clock, axis=0)
        return cls(
            inputs=inputs,
            is_step=is_step,
            clock=clock,
            rewards=batch.rewards,
            lengths=lengths,
            bootstraps=parts.pauses[lasts],
            initial_states=_states(batch, firsts, state_size),
            max_length=max_length,
            n_open=0,
            state_size=state_size,
            first_episodes=firsts,
            pictures_of=space if packs else None,
            most_trials=max(most_trials, len(firsts)),
            full_trials=form.full_trials or form.most_trials,
            episode_lengths=episode_lengths,
            cuts=cuts,
        )

    def at_positions(self, values: np.ndarray) -> np.ndarray:
        """Return [S, ...] values as [P, ...]. A final observation gets those of the last step."""
        return values if len(values) == len(self.is_step) else values[self.is_step.cumsum() - 1]


class _TrialParts(NamedTuple):
    """Where each of a batch's episodes, or fragments of episodes, lies in its trial.

    Attributes:
        places: The number of its episode within the trial.
        earlier_steps: The steps that its episode had in earlier batches.
        finished: Whether its episode ends with it.
        pauses: Whether its trial pauses after it.
    """

    places: np.ndarray
    earlier_steps: np.ndarray
    finished: np.ndarray
    pauses: np.ndarray

    @classmethod
    def of(cls, batch: EpisodeBatch, episodes: int) -> '_TrialParts':
        known, n = batch.episode_infos, len(batch.lengths)
        if 'resumes_from' not in known:
            nothing = np.zeros(n, np.int64)
            return cls(np.arange(n) % episodes, nothing, nothing == 0, nothing != 0)
        return cls(
            places=known['episode'],
            earlier_steps=np.array([len(rewards) for rewards in known['earlier_rewards']]),
            finished=known['finished'],
            pauses=np.array([observation is not None for observation in known['resumes_from']]),
        )


def trial_clock(batch: EpisodeBatch, episodes: int, limit: int) -> np.ndarray:
    """Return [S, 2]: the shares of its trial and of its episode that lie before each step."""
    parts = _TrialParts.of(batch, episodes)
    first_steps = np.repeat(batch.starts - parts.earlier_steps, batch.lengths)
    in_episode = (np.arange(len(batch.rewards)) - first_steps) / limit
    return _clock(np.repeat(parts.places, batch.lengths), in_episode, episodes)


def _clock(places: np.ndarray, in_episode: np.ndarray, episodes: int) -> np.ndarray:
    return np.stack([(places + in_episode) / episodes, in_episode], 1).astype(np.float32)


def _inputs(space: spaces.Space, values: np.ndarray, packs: bool) -> np.ndarray:
    return infos.objects(list(values)) if packs else spaces.network_input(space, values)


def _states(batch: EpisodeBatch, firsts: np.ndarray, size: int) -> np.ndarray:
    """Return the memory's state at the start of some of a batch's episodes."""
    known = batch.episode_infos
    if not size:  # The actor may still have a state, such as a latent, but that is no memory.
        return np.zeros((len(firsts), 0), np.float32)
    if 'state' in batch.agent_infos:
        return batch.agent_infos['state'][batch.starts[firsts]]
    if 'earlier_state' in known:
        blank = np.zeros(size, np.float32)
        states = known['earlier_state'][firsts]
        return np.array([blank if state is None else state for state in states])
    if 'episode' in known and known['episode'][firsts].any():
        raise ValueError(
            'This memory is too large for a batch to record, so it must start each sequence blank. '
            'To keep it from one episode to the next, use RL2PPO or RL2TRPO.'
        )
    return np.zeros((len(firsts), 0), np.float32)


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


def credit_for(
    rewards: np.ndarray, sequences: Sequences, discount: float, gae_lambda: float
) -> np.ndarray:
    """Return [S]: what more rewards of [S] would add to the advantages, whatever the baseline."""
    alone = replace(sequences, rewards=rewards)
    return _advantages(alone, 0 * rewards, np.zeros(len(alone.lengths)), discount, gae_lambda)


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
    rewards = sequences.rewards
    if sequences.episode_lengths is None:
        lengths = sequences.lengths
        return generalized_advantages(rewards, values, final_values, lengths, discount, gae_lambda)
    cuts = sequences.cuts and sequences.cuts._replace(final_values=final_values)
    return trial_advantages(rewards, values, sequences.episode_lengths, discount, gae_lambda, cuts)
