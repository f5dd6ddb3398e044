"""A policy with the transforms that it was trained through, acting on one bare env."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from metarl_tf import seeding
from metarl_tf.actors.adapting import AdaptingActor
from metarl_tf.actors.estimates import TaskEstimator
from metarl_tf.actors.frozen import FrozenPolicy
from metarl_tf.core import action_masks, checks, spaces, trees
from metarl_tf.core.contracts import Actor
from metarl_tf.core.specs import EnvSpec
from metarl_tf.core.trees import Tree
from metarl_tf.deploy.steps import Situation, Steps
from metarl_tf.transforms import AddOnehot, DropOnehot, Pipeline, Transform


class Agent:
    """What `load_agent` returns. Call `act` and `observe` in turn, and `new_task` between tasks.

    Unless `deterministic` is set, it does as `MetaEvaluator` does. A meta-learner explores each
    task for `n_exploration_eps` episodes, with its policy's noise. Each later episode has no noise,
    and starts from the state that exploring left.

    An episode ends when `observe` is told so. On an env with no time limit of its own, it also ends
    when the env is reset after exactly as many steps as the limit in training.

    Attributes:
        max_episode_length: The time limit that it was trained with.
        estimator: What gives the `task_estimate`, if anything. Its `names` are those of the numbers
            in an export's.
        needs_mask: Whether it was trained with action masks. If so, `act` must be given one, and
            an export has that input. This may be set.
    """

    _now: Situation
    _episode_start: Situation
    _elapsed = 0
    _at_limit: np.ndarray | None  # The observation that reached the time limit, if the last did.

    def __init__(
        self,
        policy: Any,
        transforms: Sequence[Transform],
        *,
        keeps_memory: bool,
        max_episode_length: int | None,
        deterministic: bool | None,
        seed: int | None,
        n_exploration_eps: int | None = None,
        deterministic_exploration: bool = False,
        transforms_by_task: Sequence[Sequence[Transform]] = (),
        load_model: Callable[[], Any] | None = None,
        estimator: TaskEstimator | None = None,
        needs_mask: bool = False,
    ) -> None:
        self._policy = policy
        self.estimator = estimator
        self.needs_mask = needs_mask
        self._load_model = load_model
        self._deterministic = deterministic
        self._pipeline = Pipeline(transforms)
        self._by_task = [Pipeline(each) for each in transforms_by_task]
        self._keeps_memory = keeps_memory
        self.max_episode_length = max_episode_length
        self._seed = seeding.or_run_seed(seed)
        self._n_exploration_eps = n_exploration_eps
        self._deterministic_exploration = deterministic_exploration
        self._n_tasks = 0
        self.new_task()

    @property
    def policy(self) -> Any:
        """The Keras model, which loads at first use. The agent takes its weights at `new_task`."""
        if self._load_model is not None:
            self._policy = self._load_model()
            self._load_model = None
        return self._policy

    @policy.setter
    def policy(self, policy: Any) -> None:
        self._policy = policy
        self._load_model = None

    @property
    def deterministic(self) -> bool:
        """Whether it takes the mode of the distribution. This may be set at any step.

        If it is not set, it is false while the agent explores, and true afterwards. If it is set,
        each episode carries on from the state that the previous one left. Setting None unsets it.
        """
        if self._deterministic is None:
            return self._deterministic_exploration or self._n_episodes >= self.n_exploration_eps
        return self._deterministic

    @deterministic.setter
    def deterministic(self, deterministic: bool | None) -> None:
        self._deterministic = deterministic

    @property
    def n_exploration_eps(self) -> int:
        """How many episodes it explores each task for. This may be set, if it `adapts`."""
        return self._n_exploration_eps or 0

    @n_exploration_eps.setter
    def n_exploration_eps(self, n_episodes: int) -> None:
        checks.count('n_exploration_eps', n_episodes, minimum=0)
        if n_episodes and not self.adapts:
            raise ValueError(
                f'n_exploration_eps is {n_episodes}, but this agent takes nothing from one episode '
                'to the next, so it has no use for exploring. Leave it out.'
            )
        per_step = self.episodes_per_step
        if n_episodes % per_step:
            raise ValueError(
                f'n_exploration_eps must be a multiple of {per_step}, since this agent adapts '
                f'after every {per_step} episodes, but got {n_episodes}.'
            )
        self._n_exploration_eps = n_episodes if self.adapts else None

    @property
    def episodes_per_step(self) -> int:
        """The number of episodes that it adapts after. It is 1, except for MAML."""
        return self._actor.episodes_per_step if isinstance(self._actor, AdaptingActor) else 1

    @property
    def env_spec(self) -> EnvSpec:
        """The spaces of the env that it expects."""
        return self._steps.env_spec

    @property
    def state(self) -> Tree:
        """A copy of the actor's state: RL2's memory, PEARL's belief, a skill or a latent."""
        return trees.apply(lambda rows: rows[0].copy(), self._now.state)

    @property
    def latent(self) -> np.ndarray:
        """What it makes of its task so far: the mean of its belief, or else its memory."""
        return self._actor.latent(self._now.state)[0].copy()

    @property
    def task_estimate(self) -> Any:
        """What it took its task to be at its last `act`, in the task's own structure and units.

        It is None before a task's first action, and for an agent that has no `estimator`.
        """
        numbers = self._now.task_estimate
        return (
            None
            if self.estimator is None or numbers is None
            else self.estimator.as_task(numbers[0])
        )

    @property
    def num_tasks(self) -> int:
        """How many tasks or skills `new_task` chooses from. With 0 it takes no number."""
        codes = [t.n_tasks for t in self._pipeline.transforms if isinstance(t, AddOnehot)]
        counts = [*codes, len(self._by_task), self._actor.num_tasks]
        return min((count for count in counts if count), default=0)

    @property
    def embeds_tasks(self) -> bool:
        """Whether it acts on a latent of one of its training tasks, as TE-PPO's agent does."""
        return self._actor.needs_task

    @property
    def adapts(self) -> bool:
        """Whether what it learns of a task in one episode serves it in the next."""
        return self._keeps_memory and not self._actor.num_tasks

    @property
    def needs_reward(self) -> bool:
        """Whether it learns of its task from rewards. If not, `observe` takes None for them."""
        return self._steps.needs_reward

    def new_task(
        self, task: int | None = None, *, latent: Any = None, seed: int | None = None
    ) -> None:
        """Forget the last task.

        Args:
            task: The number of a DIAYN skill, or of a task of multi-task training. An agent that
                infers its task refuses this.
            latent: What a task-embedding agent acts on, in place of a task's own latent.
            seed: Seeds the sampling; a `noise_seed` of an evaluation repeats that trial's noise.
        """
        self._actor = self._actor_of(self._policy)
        start = self._choose(task, latent)
        self._pipeline.share(self._policy.statistics)
        seed = seeding.derive(self._seed, 'agent', self._n_tasks) if seed is None else seed
        self._n_tasks += 1
        self._task_seed = seed
        self._noise = self._actor.noise(seed)
        self._no_noise = self._actor.noise(None)
        self._awaits_outcome = False
        self._elapsed = 0
        self._at_limit = None
        self._n_episodes = 0
        spec = self._policy.env_spec
        self._steps = Steps(self._actor, self._pipeline, spec, start, self._keeps_memory)
        self._now = self._episode_start = self._steps.new_task()

    def new_episode(self) -> None:
        """Tell the agent of a reset that `observe` was not told of."""
        if self._elapsed or self._awaits_outcome:
            if not self._is_test:  # A test starts from where exploring ended.
                self._episode_start = self._steps.next_episode(self._now)
            # The last action stays, since `observe` may still report on it.
            self._now = self._episode_start._replace(
                actions=self._now.actions,
                inputs=self._now.inputs,
                task_estimate=self._now.task_estimate,
            )
            self._n_episodes += 1
        self._elapsed = 0
        self._at_limit = None

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """Return the action for an observation, in the env's units and within its bounds.

        Args:
            observation: One of the bare env's.
            action_mask: `info['action_mask']`, unless a Dict observation has that key.
        """
        self._check_told()
        if self._awaits_outcome and self._steps.needs_outcomes:
            raise RuntimeError(
                'This agent learns from what its actions bring, so call observe(next_observation, '
                'reward, terminated, truncated) after each act.'
            )
        rows, flat = self._read(observation)
        forbidden = self._forbidden(observation, action_mask)
        if self._at_limit is not None and not np.array_equal(flat, self._at_limit):
            self.new_episode()  # The env has been reset at the time limit.
        noise = next(self._no_noise if self.deterministic else self._noise)
        actions, decided = self._steps.decide(self._now, rows, noise[None], forbidden)
        if not checks.all_finite(actions):
            raise FloatingPointError(
                f'The policy has no finite action for the observation {observation!r}. Check that '
                'it and the last reward are in the units of training.'
            )
        bounded = spaces.clip(self._steps.policy_spec.action_space, actions)
        self._now = self._steps.take(decided, bounded)
        self._awaits_outcome = True
        self._at_limit = None
        return trees.take(trees.copy(self._now.actions[-1]), 0)

    def observe(
        self, next_observation: Any, reward: float | None, terminated: bool, truncated: bool
    ) -> None:
        """Tell the agent what its last action brought: the first four results of `env.step`."""
        if not self._awaits_outcome:
            raise RuntimeError('observe reports on an action, so call act first.')
        if not self.needs_reward:
            reward = 0.0
        if reward is None:
            raise ValueError(
                'This agent learns of its task from the reward, but got None. Zeros in its place '
                'would mislead it. Where none can be measured, train with observe_reward=False.'
            )
        reward = float(reward)
        done = bool(terminated or truncated)
        if not math.isfinite(reward):
            raise ValueError(f'The reward must be finite, but got {reward}.')
        at_limit = not done and self._elapsed + 1 == self.max_episode_length
        rows = flat = None
        if self._actor.observes or at_limit:
            rows, flat = self._read(next_observation)
        self._now = self._steps.observe(self._now, rows, np.array([reward]), np.array([done]))
        self._awaits_outcome = False
        self._elapsed += 1
        if done:
            self.new_episode()
        elif at_limit:
            self._at_limit = flat

    def export(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Write one step of the agent, for use without this library. See `docs/deployment.md`.

        The export has the task, skill or latent that `new_task` last chose, and explores as this
        agent does. It takes no gradient steps, so MAML's agent must adapt before it is exported.

        Args:
            path: The folder or file to write.
            format: 'saved_model', 'litert' or 'onnx'. By default the path's suffix decides.
        """
        from metarl_tf.deploy.export import ExportedStep, export_step  # It imports TensorFlow.

        self._check_told()
        policy = self._policy
        start = self._steps.start
        explores = self._explores_then_tests
        if isinstance(self._actor, AdaptingActor):
            self._check_adapted()
            policy = self.policy.adapted(self.state)
            start = np.zeros((1, 0))
            explores = False
        step = ExportedStep(
            dataclasses.replace(self._steps, actor=self._actor_of(policy), start=start),
            takes_noise=self._deterministic is not None and not self._deterministic,
            takes_mask=self.needs_mask,
            n_exploration_eps=self.n_exploration_eps if explores else None,
            seed=None if self._deterministic_exploration else self._task_seed,
        )
        export_step(path, format, step, policy)

    @property
    def _explores_then_tests(self) -> bool:
        return self._deterministic is None and self._n_exploration_eps is not None

    @property
    def _is_test(self) -> bool:
        return self._explores_then_tests and self._n_episodes >= self.n_exploration_eps

    def _actor_of(self, policy: Any) -> Actor:
        return FrozenPolicy.of(policy, self.estimator).acting

    def _check_adapted(self) -> None:
        taken = self.state['n_steps']
        due = self.n_exploration_eps // self.episodes_per_step
        if taken < due:
            raise ValueError(
                f"MAML's agent has not adapted yet: it has taken {taken} of its {due} gradient "
                'steps, and an export takes none. In Python, let load_agent(run) act and observe '
                f'for {self.n_exploration_eps} episodes of your task, and then call its export. '
                'For the weights from before adapting, use load_agent(run, n_exploration_eps=0).'
            )

    def _choose(self, task: int | None, latent: Any) -> Tree:
        """Set the transforms for a task, and return its first state. A bad choice sets nothing."""
        actor = self._actor
        transforms = self._pipeline.transforms
        if task is not None:
            if not self.num_tasks:
                raise ValueError(
                    'This agent has no tasks or skills to choose from: call new_task().'
                )
            checks.count('The task or skill', task, 0, self.num_tasks - 1)
        if latent is not None:
            start = actor.state_at(latent)
        elif task is not None and actor.num_tasks:
            start = actor.state_of(task)
        else:
            start = actor.initial_state(1)
        added = sum(isinstance(t, AddOnehot) for t in transforms)
        dropped = sum(isinstance(t, DropOnehot) for t in transforms)
        needs_task = added > dropped or self._by_task or (actor.needs_task and latent is None)
        self._told = task is not None or not needs_task
        if task is not None:
            if self._by_task:
                self._pipeline = self._by_task[task]
            for transform in self._pipeline.transforms:
                if isinstance(transform, AddOnehot):
                    transform.select(task)
        return start

    def _check_told(self) -> None:
        if not self._told:
            raise RuntimeError(
                'This agent was trained on several tasks, and must be told which one this is. Call '
                'new_task(i) first.'
            )

    def _forbidden(self, observation: Any, mask: Any) -> np.ndarray | None:
        """Return the options that a step's mask rules out, as one row, if it has a mask."""
        space = self.env_spec.action_space
        if not action_masks.fits(space):
            if mask is not None:
                raise ValueError(f'action_mask is for Discrete and MultiDiscrete, not {space}.')
            return None
        mask = action_masks.given_with(observation, None) if mask is None else mask
        if mask is None and self.needs_mask:
            raise ValueError(
                'This agent was trained with action masks, and would take illegal actions without '
                "one. Call act(observation, action_mask=info['action_mask'])."
            )
        if mask is None:
            return None
        forbidden = action_masks.forbidden(space, action_masks.allowed(space, mask)[None])
        if action_masks.leaves_no_choice(space, forbidden).any():
            raise ValueError(f'The action mask allows nothing, at step {self._elapsed}: {mask!r}.')
        return forbidden

    def _read(self, observation: Any) -> tuple[Tree, np.ndarray]:
        """Return an observation as a batch of one row: in its own structure, and flat."""
        space = self.env_spec.observation_space
        with contextlib.suppress(TypeError, ValueError, KeyError, IndexError):
            if isinstance(space, spaces.Box):  # It may come flat.
                observation = np.reshape(observation, space.shape)
            rows = spaces.rows_of(space, [observation])
            flat = spaces.flat_rows(space, rows)
            if np.isfinite(flat).all():
                return rows, flat
        raise ValueError(
            f'Expected a finite observation of the bare env, from {space}, but got '
            f'{observation!r}. The agent applies normalize, RL2Env and task codes itself.'
        )
