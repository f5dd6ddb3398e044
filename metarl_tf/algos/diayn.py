"""Diversity is all you need (Eysenbach et al. 2018): skills that are learned with no rewards.

Each episode takes a skill at random. A discriminator learns to tell the skill from the state, and
SAC is paid for making that easy. As in the paper's code, rewards are computed at each update by the
present discriminator, and not when the steps are taken.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import gymnasium
import numpy as np
import tensorflow as tf
from dowel import tabular

from metarl_tf import seeding
from metarl_tf.algorithm import withheld
from metarl_tf.algos.sac import SAC
from metarl_tf.algos.shared.replay import named
from metarl_tf.algos.shared.settings import Rate, Widths
from metarl_tf.core import checks, spaces
from metarl_tf.core.batches import EpisodeBatch
from metarl_tf.core.checks import CountOrZero, NonNegative
from metarl_tf.core.pictures import pictures_in
from metarl_tf.core.specs import EnvSpec
from metarl_tf.embeddings import MLPEncoder
from metarl_tf.envs import ReachGoal
from metarl_tf.networks.pictures import PictureEncoder
from metarl_tf.ops.loops import Rows, Scalars
from metarl_tf.optimizers.descent import Descent
from metarl_tf.outcomes import outcomes
from metarl_tf.policies import Policy, SkillPolicy, TanhGaussianMLPPolicy
from metarl_tf.policies.conditioned import augment, check_inner, check_latent_dim
from metarl_tf.replay_buffer.transitions import raw_inputs
from metarl_tf.tasks import FixedTaskSampler
from metarl_tf.tasks.env_update import EnvSource, EnvUpdate

_ALPHA_IN_PAPER = 0.1


class DIAYN(SAC):
    """SAC on [observation, skill], with the reward log q(skill | next observation) - log p(skill).

    The env's own rewards are logged, and never learned from.

    Args:
        env_spec: An `EnvSpec` or an env, with a float Box of actions.
        skills_num: The number of skills.
        inner_policy: A `TanhGaussianMLPPolicy`. It and any `qf` and `qf2` are built on the spec
            from `augment_env_spec`. By default they have two layers of 128.
        policy_args: The arguments of the default `inner_policy`.
        observation_indices: The entries of the flat observation that the discriminator sees, and so
            those in which the skills differ. By default, all.
        discriminator_hidden_sizes: The widths of its hidden layers.
        discriminator_lr: Its learning rate, with Adam.
        num_evaluation_episodes: By default one for each skill. They take the skills in turn.
        fixed_alpha: With 'auto' it is 0.1, as in the paper, unless `target_entropy` or
            `initial_log_entropy` asks for a learned alpha.
        **kwargs: The keyword arguments of `SAC`. There are no `start_steps`, since every step needs
            a skill.
    """

    saved = (*SAC.saved, 'policy', 'discriminator_descent')
    keeps_memory = True
    policy: SkillPolicy

    @dataclass(kw_only=True)
    class Settings(SAC.Settings):
        """Its settings and their defaults."""

        positional = ('env_spec', 'skills_num', 'inner_policy')

        policy: Any = withheld('It builds that around inner_policy, so give that.')
        skills_num: Annotated[int, checks.whole(minimum=2)] = 8
        inner_policy: Any = None
        observation_indices: Sequence[int] | None = None
        discriminator_hidden_sizes: Widths = (64, 64)
        discriminator_lr: Rate = 1e-3
        start_steps: CountOrZero = 0
        fixed_alpha: NonNegative | Literal['auto'] | None = 'auto'  # type: ignore[assignment]
        num_evaluation_episodes: Annotated[int, checks.whole(0, checks.MAX_TASKS)] | None = None  # type: ignore[assignment]

        def resolve(self) -> None:
            """Choose the temperature, and an evaluation of every skill."""
            check_latent_dim(self.skills_num, 'skills_num')
            if self.start_steps or self.uniform_random_policy:
                raise ValueError(
                    'DIAYN takes no random start_steps, since every step needs a skill.'
                )
            if self.fixed_alpha == 'auto':
                is_learned = self.target_entropy is not None or self.initial_log_entropy is not None
                self.fixed_alpha = None if is_learned else _ALPHA_IN_PAPER
            if self.num_evaluation_episodes is None:
                self.num_evaluation_episodes = self.skills_num
            super().resolve()

        def given_policy(self) -> Any:
            """Return the inner policy that the user gave, if any."""
            return self.inner_policy

        def network(self) -> Policy:
            """Return the policy on [observation, skill]."""
            return self.inner_policy

        def default_policy(self) -> SkillPolicy:
            """Return the inner policy with a new discriminator."""
            space = self.env_spec.observation_space
            if self.inner_policy is None:
                spec = augment(self.env_spec, self.skills_num)
                self.inner_policy = self.build_policy(
                    TanhGaussianMLPPolicy, spec, hidden_sizes=(128, 128)
                )
            trunk = check_inner('inner_policy', self.inner_policy).body.trunk
            indices = checks.indices(
                'observation_indices', self.observation_indices, space.flat_dim
            )
            self.observation_indices = indices
            sees_all = indices == list(range(space.flat_dim))
            pictures = pictures_in(space) if sees_all and isinstance(trunk, PictureEncoder) else []
            discriminator = MLPEncoder(
                len(indices), self.skills_num, self.discriminator_hidden_sizes, pictures=pictures
            )
            return SkillPolicy(self.env_spec, self.inner_policy, discriminator, indices)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.discriminator_descent = Descent(
            'discriminator', [self.policy.discriminator], 'adam', self.discriminator_lr
        )

    @staticmethod
    def augment_env_spec(env_spec: Any, skills_num: int) -> EnvSpec:
        """Return the spec of the networks that take an observation and a skill."""
        return augment(env_spec, check_latent_dim(skills_num, 'skills_num'))

    @checks.with_flags
    def skill_goals(self, n_goals: int = 100, *, reflect: bool = False) -> np.ndarray:
        """Return [n_goals, I]: where the skills lead, in the entries that the discriminator sees.

        The skills take turns at an episode each, with their noise. A goal is the mean of the last
        quarter of an episode's raw observations, so a gait's swings cancel out.

        Args:
            n_goals: How many.
            reflect: Mirror the second half of the goals through their episodes' starts. Skills
                tend to spread only the way that is easiest, as a cheetah's do backward.
        """
        training = self.training_sampler
        if training is None:
            raise RuntimeError('The skills have no env yet. Set up and train, or restore, first.')
        sampler = training.sibling(
            self.policy,
            training.envs,
            n_envs=checks.count('n_goals', n_goals, maximum=checks.MAX_TASKS),
            max_episode_length=self.max_episode_length,
            seed=seeding.derive(training.seed, 'skill goals'),
        )
        try:
            episodes = sampler.obtain_samples(states=self._evaluation_states())
        finally:
            sampler.shutdown_worker()
        steps, lasts = raw_inputs(episodes)
        ends = []
        for path, last in zip(np.split(steps, episodes.starts[1:]), lasts, strict=True):
            last_quarter = path[len(path) * 3 // 4 + 1 :]
            ends.append(np.mean([*last_quarter, last], axis=0))
        goals = np.array(ends)
        if reflect:
            half = (n_goals + 1) // 2
            goals[half:] = 2 * steps[episodes.starts[half:]] - goals[half:]
        return goals[:, self.policy.observation_indices]

    @checks.with_flags
    def skill_tasks(
        self, env: gymnasium.Env, n_tasks: int = 100, *, reflect: bool = False
    ) -> FixedTaskSampler:
        """Return tasks for a meta-learner, each to get near one of `skill_goals`.

        Args:
            env: A bare env with the observations that the skills were trained on. Its own rewards
                and tasks are not used.
            n_tasks: How many.
            reflect: As in `skill_goals`.
        """
        goals = self.skill_goals(n_tasks, reflect=reflect)
        source = EnvSource(ReachGoal(env, goals, self.policy.observation_indices.tolist()))
        return FixedTaskSampler([EnvUpdate(source, {'goal': goal}) for goal in goals])

    def _network(self) -> Policy:
        return self.policy.inner

    def _store(self, batch: EpisodeBatch) -> None:
        skills = batch.agent_infos['skill'].astype(np.int16)
        self.replay_buffer.add_episode_batch(batch, skills=skills)

    def _evaluation_states(self) -> np.ndarray:
        return np.eye(self.skills_num, dtype=np.float32)

    def _log_evaluation(self, epoch: int, episodes: EpisodeBatch) -> None:
        super()._log_evaluation(epoch, episodes)
        finished = outcomes(episodes).index
        if len(finished):
            lasts = episodes.last_observations[finished]
            inputs = spaces.network_input(self.env_spec.observation_space, lasts)
            guesses = np.argmax(self.policy.logits(inputs), 1)
            skills = episodes.agent_infos['skill'][episodes.ends[finished]]
            tabular.record('Evaluation/DiscriminatorAccuracy', float(np.mean(guesses == skills)))

    def _update(self, rows: Rows) -> Scalars:
        """Compute the rewards, step the discriminator, and then take SAC's step."""
        skills = tf.one_hot(tf.cast(rows['skills'], tf.int32), self.skills_num)
        log_probs = tf.nn.log_softmax(self.policy.logits(rows['next_observations']))
        rewards = tf.reduce_sum(skills * log_probs, -1) + math.log(self.skills_num)

        def cross_entropy() -> tuple[tf.Tensor, Scalars]:
            logits = self.policy.logits(rows['next_observations'])
            chosen = tf.one_hot(tf.argmax(logits, -1), self.skills_num)
            accuracy = tf.reduce_mean(tf.reduce_sum(chosen * skills, -1))
            loss = -tf.reduce_mean(tf.reduce_sum(skills * tf.nn.log_softmax(logits), -1))
            return loss, {'Accuracy': accuracy, 'AverageReward': tf.reduce_mean(rewards)}

        discriminator = self.discriminator_descent.minimize(cross_entropy)
        with_skills = {
            name: tf.concat([rows[name], skills], -1)
            for name in ('observations', 'next_observations')
        }
        scalars = super()._update(rows | with_skills | {'rewards': rewards})
        return scalars | named('Discriminator', discriminator)
