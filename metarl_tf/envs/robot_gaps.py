"""The commonest gaps between a simulator and a robot, for any env."""

import math
from typing import Any

import gymnasium
import numpy as np

from metarl_tf.core import checks, spaces, trees
from metarl_tf.core.specs import layers
from metarl_tf.envs.batch.gaps import MAX_DELAY, MOST_WIRED, Gaps
from metarl_tf.envs.multi_env import every_layer, multi_env_of
from metarl_tf.envs.transformed import transformed_layers
from metarl_tf.envs.wrapper import Step, Wrapper, spec_of

_ROW = np.zeros(1, np.int64)


class Gap:
    """An attribute of `RobotGaps` whose values are numbers between two bounds."""

    def __init__(self, low: float = -math.inf, high: float = math.inf, whole: bool = False) -> None:
        self.low = low
        self.high = high
        self.whole = whole

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, env: Any, owner: type) -> Any:
        if env is None:
            return self
        value = env.gaps.parameters[self.name][0]
        return value if value.ndim else value.item()

    def __set__(self, env: 'RobotGaps', value: Any) -> None:
        self.check(env, value)
        values = env.gaps.parameters[self.name]
        if np.shape(value) not in ((), values.shape[1:]):
            raise ValueError(
                f'{self.name} has the shape {values.shape[1:]}, but got {value!r:.80}.'
            )
        values[0] = value

    def check(self, env: 'RobotGaps', value: Any) -> None:
        """Refuse a value, or some of its entries, that is out of bounds or could have no effect."""
        for entry in np.ravel(value).tolist():
            checks.number(self.name, entry, self.low, self.high)
            if self.whole and entry % 1:
                raise ValueError(f'{self.name} counts steps, so it must be whole, but got {entry}.')
        if not env.gaps.parameters[self.name].size:
            kind = self.name.partition('_')[0]
            space = getattr(env, f'{kind}_space')
            most = f', at most {MOST_WIRED}' if self.name == 'action_wiring' else ''
            raise ValueError(f'{self.name} needs continuous {kind}s{most}, but they are {space}.')
        if self.name.startswith('push'):
            env.pushed_model()


class RobotGaps(Wrapper):
    """Makes a simulator act late, act otherwise than it is told, sense badly, and be pushed.

    Each argument is an attribute too. `VaryAttributes` makes tasks of them, and adds this wrapper
    where it is missing. It is part of the simulator, so a deployed agent does not replay it.
    Actions and observations stay within their bounds, as real motors and sensors do.

    Args:
        env: An env with no `normalize` or `RL2Env` on yet.
        action_delay: The steps that an action takes to arrive, up to 100. Until an episode's first
            action arrives, the env gets zeros, or a discrete space's first choice.
        action_gain: A factor for the continuous actions, or one for each.
        action_wiring: A matrix whose row i says how much of each continuous action drives motor i.
        observation_noise: The deviation of the Gaussian noise on the continuous observations, or on
            each. A Dict's or a Tuple's are counted in their flat order.
        observation_bias: What is added to them, or to each.
        push_force: On MuJoCo, the newtons of a push in a random level direction.
        push_interval: Each span of this many steps has one push, at a random time; 50 by default.
        push_duration: The steps that a push lasts; 5 by default.
        push_body: The name or the number of the body that is pushed. By default, the first.
    """

    action_delay = Gap(0, MAX_DELAY, whole=True)
    action_gain = Gap()
    action_wiring = Gap()
    observation_noise = Gap(0)
    observation_bias = Gap()
    push_force = Gap(0)
    push_interval = Gap(1, checks.MAX_BATCH_STEPS, whole=True)
    push_duration = Gap(1, checks.MAX_BATCH_STEPS, whole=True)

    def __init__(
        self,
        env: gymnasium.Env,
        *,
        action_delay: int | None = None,
        action_gain: Any = None,
        action_wiring: Any = None,
        observation_noise: Any = None,
        observation_bias: Any = None,
        push_force: float | None = None,
        push_interval: int | None = None,
        push_duration: int | None = None,
        push_body: str | int | None = None,
    ) -> None:
        super().__init__(env, spec_of(env))
        for layer in every_layer(env):
            if isinstance(layer, RobotGaps):
                raise ValueError(f'{env} has a RobotGaps already. Set the attributes of that one.')
            if any(transformed_layers(layer)):
                raise ValueError(
                    "A robot's gaps belong to the simulator, so they go inside normalize, RL2Env "
                    f'and task codes, but got {env}. Add those last.'
                )
        self.gaps = Gaps(self.env_spec, 1)
        given = {
            'action_delay': action_delay,
            'action_gain': action_gain,
            'action_wiring': action_wiring,
            'observation_noise': observation_noise,
            'observation_bias': observation_bias,
            'push_force': push_force,
            'push_interval': push_interval,
            'push_duration': push_duration,
        }
        for name, value in given.items():
            if value is not None:
                setattr(self, name, value)
        if push_body is not None:
            model = self.pushed_model()
            number = model.body(push_body).id if isinstance(push_body, str) else push_body
            self.gaps.parameters['push_body'][0] = checks.count(
                'push_body', number, 1, model.nbody - 1
            )

    def pushed_model(self) -> Any:
        """Return the env's MuJoCo model, and refuse an env that has none to push."""
        core = self.unwrapped
        if multi_env_of(self.env) or not hasattr(getattr(core, 'data', None), 'xfrc_applied'):
            raise ValueError(
                f'A push needs one MuJoCo env, with a `model` and its `data`, but got {self.env}.'
            )
        return core.model  # type: ignore[attr-defined]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode."""
        observation, info = self.env.reset(seed=seed, options=options)
        self.gaps.start(_ROW, self.np_random.integers(2**63) if seed is None else int(seed) % 2**64)
        return self._sensed(observation), info

    def step(self, action: Any) -> Step:
        """Take a step."""
        sent = spaces.rows_of(self.env_spec.action_space, [action])
        actions = self.gaps.actions(_ROW, sent, [getattr(self.unwrapped, 'data', None)])
        observation, reward, terminated, truncated, info = self.env.step(trees.take(actions, 0))
        return self._sensed(observation), float(reward), terminated, truncated, info

    def _sensed(self, observation: Any) -> Any:
        rows = spaces.rows_of(self.env_spec.observation_space, [observation])
        return trees.take(self.gaps.observations(_ROW, rows), 0)


GAPS = {name: gap for name, gap in vars(RobotGaps).items() if isinstance(gap, Gap)}


def with_gaps(env: gymnasium.Env, names: set[str]) -> gymnasium.Env:
    """Wrap an env in `RobotGaps` if any of the names is a gap that the env does not have yet."""
    for name in names & GAPS.keys():
        if not any(hasattr(layer, name) for layer in layers(env)):
            return RobotGaps(env)
    return env
