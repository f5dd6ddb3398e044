"""The rollout loop: a batch of envs and an actor, each called once a step."""

import dataclasses
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from metarl_tf import seeding
from metarl_tf.core import action_masks, checks, spaces, trees
from metarl_tf.core.action_masks import FORBIDDEN
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.contracts import Actor, Transitions
from metarl_tf.envs.batch.native import NativeBatches
from metarl_tf.envs.batch.wrapped import NotFiniteError, Outcome, Seen, WrappedBatch
from metarl_tf.envs.multi_env import round_robin_strategy
from metarl_tf.envs.stability import UnstableError
from metarl_tf.sampler.env_pool import GlobalGenerators
from metarl_tf.sampler.plan import Plan, Unit
from metarl_tf.sampler.storage import Storage

_CHECKS = frozenset({4, 64, 1024})
"""The ticks at which to see if an env has drawn from a global generator. If so, the rollout starts
again, so most of them come early."""

_MOST_NOISE_STEPS = 128


class Rollout:
    """The progress of some slots, with a row of each array for each slot.

    A worker that stops in mid-trial keeps its rollout, and runs it on under the next plan.

    Args:
        envs: The slots' envs.
        plan: Their work.
        unit: What a trial is.
        limits: Their time limits; infinite where an env ends its own episodes.
        actor: What acts.
        generators: The worker's watch on the global generators.

    Attributes:
        trials: The number of each row's present or next trial.
        episodes: The place of its episode in that trial; 0 between trials.
        elapsed: The steps that its episode has had; 0 between trials.
        seen: Its latest observation.
        state: The actor's state.
    """

    def __init__(
        self,
        envs: WrappedBatch,
        plan: Plan,
        unit: Unit,
        limits: np.ndarray,
        actor: Actor,
        generators: GlobalGenerators,
    ) -> None:
        self.envs, self.plan, self.actor = envs, plan, actor
        self._unit, self._limits, self._generators = unit, limits, generators
        self._n_episodes = unit.episodes + unit.test_episodes
        n = len(plan)
        longest = limits.max()
        limit = None if longest == math.inf else int(longest)
        self._spec = dataclasses.replace(envs.envs[0].spec, max_episode_length=limit)
        self._space = self._spec.observation_space
        self.noise = Noise(n, actor.noise_size, longest * max(unit.episodes, 1))
        self.trials = plan.trials.copy()
        self.episodes = np.zeros(n, np.int64)
        self.elapsed = np.zeros(n, np.int64)
        self._tasks = np.zeros(n, np.int64)
        # A row has the seed of its trial's noise, and then that of each episode's reset.
        self._seeds = np.zeros((n, 1 + self._n_episodes), np.int64)
        self._last_steps = np.zeros(n)
        self._rewards = np.zeros(n, np.float32)
        self.seen: Any = None
        self.state = self._adapted = actor.initial_state(n)
        if envs.copies is not None:
            envs.copies.before_call = self._seed_globals if generators.isolating else None
        elif generators.isolating and isinstance(envs.base, NativeBatches):
            warnings.warn(
                f'{type(envs.envs[0].env.unwrapped).__name__} or its batch draws from a global '
                'generator. If the batch does, its rows depend on each other, and results on the '
                "sampler. Draw from each row's own seed.",
                stacklevel=2,
            )

    @property
    def in_mid_trial(self) -> np.ndarray:
        """Whether each row has begun a trial that it has yet to end."""
        return (self.elapsed > 0) | (self.episodes > 0)

    def run(self) -> EpisodeBatch:
        """Carry out the plan, and return the episodes in slot order."""
        plan, storage = self.plan, Storage()
        rows = np.flatnonzero(plan.steps)
        self._generators.seed(plan.seed, plan.slots[0], self.trials[0], self.elapsed[0])
        self.start_trials(rows[~self.in_mid_trial[rows]])
        stops_exactly = self._unit.fragments or plan.pauses
        last_ticks = set(plan.steps.tolist()) if stops_exactly else set()
        began = np.zeros(len(plan), np.int64)  # The tick at which each row's fragment began.
        actor = self.actor.select(plan.slots[rows])
        tick = 0
        while len(rows):
            tick += 1
            outcome = self._step(rows, actor, storage)
            if tick in last_ticks or np.count_nonzero(outcome.ended):
                ended = outcome.ended
                is_spent = plan.steps[rows] <= tick
                is_cut = is_spent & stops_exactly
                closed = ended | is_cut
                self._close(storage, rows, closed, outcome, tick - began[rows])
                began[rows[closed]] = tick
                self._end_episodes(rows[ended], wants_more=~(is_spent[ended] | plan.pauses))
                trial_ended = ended & (self.episodes[rows] == 0)
                done = is_cut | (trial_ended & (is_spent | plan.pauses))
                if done.any():
                    rows = rows[~done]
                    actor = self.actor.select(plan.slots[rows])
            if tick in _CHECKS:
                self._generators.check()
        normalizer = self.envs.envs[0].pipeline.observation_normalizer
        return storage.batch(self._spec, normalizer and normalizer.inner.observation_space)

    def repeat(self, rows: np.ndarray, actions: trees.Tree) -> None:
        """Take a step that some rows have taken before, without asking the actor."""
        self.noise.next(self.actor, rows)
        outcome = self._step_envs(rows, actions)
        self._rewards[rows] = outcome.rewards
        ended = rows[outcome.ended]
        self._end_episodes(ended, wants_more=np.zeros(len(ended), bool))

    def give_up(self, rows: np.ndarray) -> None:
        """Leave the trials that some rows were planned to carry on, so that they start new ones."""
        self.trials[rows] = self.plan.trials[rows] + 1
        self.episodes[rows] = self.elapsed[rows] = 0

    def start_trials(self, rows: np.ndarray) -> None:
        """Seed the next trial of some rows, choose its task, and start its first episode."""
        if not len(rows):
            return
        pairs = zip(self.plan.slots[rows].tolist(), self.trials[rows].tolist(), strict=True)
        sequences = (seeding.sequence(self.plan.seed, 'trial', *pair) for pair in pairs)
        self._seeds[rows] = [each.generate_state(1 + self._n_episodes) for each in sequences]
        # Test episodes take the first seeds, so their starts do not depend on how many came before.
        self._seeds[rows, 1:] = np.roll(self._seeds[rows, 1:], -self._unit.test_episodes, axis=1)
        if not self._unit.deterministic:
            self.noise.start(self.actor, rows, self._seeds[rows, 0])
        if self.envs.envs[0].multi is not None:
            self._tasks[rows] = [self._task_for(row) for row in rows.tolist()]
        self.envs.choose(rows, self._tasks[rows])
        self._last_steps[rows] = np.minimum(self._limits[rows], self.envs.limits[rows])
        self.episodes[rows] = 0
        self._start_episodes(rows)

    def _step(self, rows: np.ndarray, actor: Actor, storage: Storage) -> Outcome:
        """Have the actor act in some rows, step their envs, and store what happened."""
        index = self._index(rows)
        seen, state = trees.take((self.seen, self.state), index)
        inputs = self._inputs(seen)
        noise, masks = self.noise.next(actor, rows), {}
        if (forbidden := self.envs.forbidden(rows)) is not None:
            stuck = rows[action_masks.leaves_no_choice(self._spec.action_space, forbidden)]
            if len(stuck):
                what = 'gave an action mask that allows nothing'
                raise ValueError(self._describe(what, stuck[0]))
            noise, masks = actor.masked_noise(noise, forbidden), {FORBIDDEN: forbidden}
        actions, next_state, info = actor.step(inputs, state, noise)
        if not checks.all_finite(actions):
            what = 'was about to get an action that is not finite from the policy'
            raise FloatingPointError(self._describe(what, rows[0]))
        bounded = spaces.clip(self._spec.action_space, actions)
        outcome = self._step_envs(rows, bounded)
        storage.add_steps(rows, seen, actions, actor.recorded(state) | info | masks, outcome)
        if actor.observes:
            steps = self._transitions(rows, inputs, bounded, outcome)
            next_state = actor.observe(next_state, steps)
        self.state = trees.put(self.state, index, next_state)
        return outcome

    def _step_envs(self, rows: np.ndarray, actions: trees.Tree) -> Outcome:
        """Give some rows' envs actions that are within bounds."""
        index = self._index(rows)
        elapsed = trees.take(self.elapsed, index) + 1
        self.elapsed = trees.put(self.elapsed, index, elapsed)
        is_last = elapsed >= trees.take(self._last_steps, index)
        outcome = self._call(self.envs.step, rows, actions, is_last)
        self.seen = trees.put(self.seen, index, outcome.seen)
        if self._spec.max_episode_length is None:
            for row in rows[(elapsed >= checks.MAX_OPEN_EPISODE) & ~outcome.ended]:
                if self._last_steps[row] == math.inf:
                    raise ValueError(
                        f'{self._describe("has no time limit, and had still not ended", row)} Give '
                        'max_episode_length to GymEnv, the algorithm or the sampler.'
                    )
        return outcome

    def _start_episodes(self, rows: np.ndarray) -> None:
        unit, episodes = self._unit, self.episodes[rows]
        blank = (episodes == 0) | (not unit.keep_memory or not unit.episodes)
        new = rows[blank]
        if len(new):
            self.envs.forget(new)
            self.state = trees.put(self.state, self._index(new), self._initial_state(new))
        if unit.test_episodes:
            self.noise.stop(rows[episodes >= unit.episodes])
            # The first test episode keeps the adapted state, and each later one goes back to it.
            first = rows[~blank & (episodes == unit.episodes)]
            later = rows[~blank & (episodes > unit.episodes)]
            self._adapted = trees.put(self._adapted, first, trees.take(self.state, first))
            self.state = trees.put(self.state, later, trees.take(self._adapted, later))
            self.envs.mark(first)
            self.envs.rewind(later)
        self.elapsed[rows] = 0
        seen = self._call(self.envs.reset, rows, self._seeds[rows, 1 + episodes])
        self.seen = trees.put(self.seen, self._index(rows), seen)

    def _end_episodes(self, rows: np.ndarray, wants_more: np.ndarray) -> None:
        """Start each row's next episode, or else its next trial if it wants more steps."""
        if not len(rows):
            return
        index = self._index(rows)
        actor = self.actor.select(self.plan.slots[rows])
        self.state = trees.put(self.state, index, actor.end_episode(trees.take(self.state, index)))
        self.episodes[rows] = (self.episodes[rows] + 1) % self._n_episodes
        self.elapsed[rows] = 0
        over = self.episodes[rows] == 0
        self.trials[rows] += over
        if not over.all():
            self._start_episodes(rows[~over])
        self.start_trials(rows[over & wants_more])

    def _close(
        self, storage: Storage, rows: np.ndarray, closed: Any, outcome: Outcome, lengths: np.ndarray
    ) -> None:
        """Store the ends of the episodes, or of the fragments, of the rows that are `closed`."""
        rows = rows[closed]
        episodes = self.episodes[rows]
        episode_infos = {
            'slot': self.plan.slots[rows],
            'trial': self.trials[rows],
            'episode': episodes,
            'seed': self._seeds[rows, 1 + episodes],
            'noise_seed': self._seeds[rows, 0],
        }
        if self.envs.envs[0].multi:
            episode_infos['task'] = self._tasks[rows]
        if (forbidden := self.envs.forbidden(rows)) is not None:
            episode_infos[FORBIDDEN] = forbidden
        storage.add_episodes(
            rows,
            trees.take(outcome.seen, closed),
            lengths=lengths[closed],
            elapsed=self.elapsed[rows],
            terminated=outcome.terminated[closed],
            ended=outcome.ended[closed],
            labels=self.envs.labels[rows],
            episode_infos=episode_infos,
        )

    def _initial_state(self, rows: np.ndarray) -> trees.Tree:
        if self.plan.states is not None:
            return trees.take(self.plan.states, rows)
        tasks = self._tasks[rows] if self.envs.envs[0].multi else None
        return self.actor.select(self.plan.slots[rows]).initial_state(len(rows), tasks)

    def _task_for(self, row: int) -> int:
        multi: Any = self.envs.envs[row].multi
        slot, trial = int(self.plan.slots[row]), int(self.trials[row])
        if self._unit.tasks_in_turn or multi.sample_strategy is round_robin_strategy:
            return (trial * self.plan.n_slots + slot) % multi.num_tasks
        return multi.task_for(self.plan.seed, slot, trial)

    def _inputs(self, seen: Seen) -> np.ndarray:
        return spaces.flat_rows(self._space, seen.observations).astype(np.float32, copy=False)

    def _transitions(
        self, rows: np.ndarray, inputs: np.ndarray, actions: np.ndarray, outcome: Outcome
    ) -> Transitions:
        rewards = outcome.rewards.astype(np.float32)
        before = np.where(self.elapsed[rows] > 1, self._rewards[rows], rewards)
        self._rewards[rows] = rewards
        flat = spaces.flat_rows(self._spec.action_space, actions).astype(np.float32)
        return Transitions(inputs, flat, rewards, self._inputs(outcome.seen), rewards - before)

    def _index(self, rows: np.ndarray) -> np.ndarray | None:
        return None if len(rows) == len(self.trials) else rows

    def _seed_globals(self, row: int) -> None:
        self._generators.seed(self._seeds[row, 1 + self.episodes[row]], self.elapsed[row])

    def _call(self, method: Callable[..., Any], rows: np.ndarray, *arguments: Any) -> Any:
        """Call the envs, and make what they raise name the env, its task and the step."""
        try:
            return method(rows, *arguments)
        except NotFiniteError as error:
            raise FloatingPointError(self._describe(*error.args)) from None
        except Exception as error:
            row = rows[0] if self.envs.copies is None else self.envs.copies.row
            if isinstance(error, UnstableError) and self.envs.copies is None:
                row = error.row
            if isinstance(error, spaces.MisfitError):
                what = f'returned an observation {error.args[0]},'
                raise ValueError(self._describe(what, row)) from None
            error.add_note(self._describe('raised this', row))
            raise

    def _describe(self, what: str, row: int) -> str:
        env, task = self.envs.envs[row], self.plan.envs[row].task
        task = self._tasks[row].item() if task is None and env.multi else task
        on_task = '' if task is None else f', on the task {task!r:.300}'
        return (
            f'{type(env.env.unwrapped).__name__} {what} at step {self.elapsed[row]} of an episode '
            f'(env slot {self.plan.slots[row]}, reset with seed '
            f'{self._seeds[row, 1 + self.episodes[row]]}{on_task}).'
        )


class Noise:
    """The actor's noise: a stream for each row, whatever the number of steps drawn at a time.

    Args:
        n: The number of rows.
        size: The width of one step's noise.
        steps: How many steps a trial can have.
    """

    def __init__(self, n: int, size: int, steps: float) -> None:
        self.size, self._steps = size, int(min(steps, _MOST_NOISE_STEPS))
        self._drawn = np.zeros((n, self._steps, size), np.float32)
        self._used = np.zeros(n, np.int64)
        self._shared: int | None = 0  # What stands for `_used` while all rows keep in step.
        self._sources = np.full(n, None)

    def start(self, actor: Actor, rows: np.ndarray, seeds: np.ndarray) -> None:
        """Give some rows the streams of their seeds."""
        for row, seed in zip(rows.tolist(), seeds.tolist(), strict=True):
            self._sources[row] = actor.noise_source(seed)
        self._part()
        self._used[rows] = self._steps
        self._shared = self._steps if len(rows) == len(self._used) else None

    def stop(self, rows: np.ndarray) -> None:
        """Give some rows zeros from now on."""
        self._sources[rows], self._drawn[rows] = None, 0

    def next(self, actor: Actor, rows: np.ndarray) -> np.ndarray:
        """Return one step's noise for some rows."""
        if self._shared is not None and len(rows) == len(self._used):
            if self._shared == self._steps:
                self._draw(actor, rows)
                self._shared = 0
            self._shared += 1
            return self._drawn[:, self._shared - 1].copy()
        self._part()
        used = self._used[rows]
        if np.count_nonzero(spent := used == self._steps):
            self._draw(actor, rows[spent])
            used[spent] = 0
        self._used[rows] = used + 1
        return self._drawn[rows, used]

    def _draw(self, actor: Actor, rows: np.ndarray) -> None:
        """Draw the next steps of some rows."""
        for row in rows.tolist():
            if (source := self._sources[row]) is not None:
                self._drawn[row] = actor.draw_noise(source, self._steps)

    def _part(self) -> None:
        """Count for each row by itself from now on."""
        if self._shared is not None:
            self._used[:], self._shared = self._shared, None
