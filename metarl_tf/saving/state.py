"""An object is its class, its constructor's arguments, and the state that it names."""

import copy
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

from metarl_tf.core import checks
from metarl_tf.saving.migrations import present_state, with_former_defaults
from metarl_tf.saving.names import FORMER_DEFAULTS, INHERITED, POSITIONAL, is_ours
from metarl_tf.saving.rules import KINDS, Rule

SETTINGS = '@settings'
"""The key, which a state may lack, of what a Keras layer has beside its weights."""

UNLISTED = '@unlisted'
"""The key, which a state may lack, of the weights that a user's class leaves out of `saved`."""


class Saveable:
    """A class that remembers its constructor's arguments and names the rest of its state.

    A subclass lists in `saved` the attributes that change after construction. Each may be a Keras
    variable, model or built optimiser, an object with a `saved` of its own, or plain data. That is
    all that snapshots, `pickle` and `copy.deepcopy` need. Attributes that hold weights, or an
    object that `is_saved_unlisted`, as a replay buffer is, are saved even if they are not listed.
    """

    saved: ClassVar[tuple[str, ...]] = ()
    is_saved_unlisted: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if '__init__' in vars(cls):
            cls.__init__ = _recording(cls.__init__)  # type: ignore[method-assign]

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments that build this object again."""
        call = vars(self).get('_call')
        if call is None:
            return {}
        if call.parent is None or not call.is_resolved:
            return dict(call.arguments)
        inherited = {name: x for name, x in call.parent.arguments.items() if _is_plain(x)}
        added = {INHERITED: inherited, FORMER_DEFAULTS: call.former_defaults}
        return call.arguments | {name: values for name, values in added.items() if values}

    @property
    def arguments_in_force(self) -> dict[str, Any]:
        """`arguments`, and for a user's class also its defaults and what it passes to our class."""
        call = vars(self).get('_call')
        if call is None or call.parent is None:
            return self.arguments
        inherited = call.parent.arguments
        own = {}
        for name, value in call.own.items():
            if name not in inherited:
                own[name] = value
            elif value is not inherited[name]:  # The parent may mean something else by the name.
                own[f'own_{name}'] = value
        unclaimed = {k: x for k, x in call.own_keywords.items() if k not in inherited}
        return own | unclaimed | inherited

    def record(self, **effective: Any) -> None:
        """Replace remembered arguments by values that can be stored, or that were set later."""
        for call in vars(self)['_call'].with_parent():
            call.arguments.update({k: x for k, x in effective.items() if k in call.arguments})

    def _resolve(
        self, given: dict[str, Any], resolve: Callable[[dict[str, Any]], dict[str, Any]]
    ) -> None:
        """Remember what `resolve` makes of the arguments that the library's constructor was given.

        A user's constructor is called again as it was, so it would meet the defaults of a later
        release. It is therefore stored with the settings that were in force, which then apply.
        """
        call = vars(self)['_call']
        resolved = resolve(with_former_defaults(given, call.former_defaults) | call.stored_settings)
        (call.parent or call).arguments = resolved
        call.is_resolved = True
        if call.parent is None:
            return
        for name in resolved.keys() & given.keys():
            # What was only passed on is stored in its resolved form: a spec in place of an env.
            is_passed_on = given[name] is not None and call.arguments.get(name) is given[name]
            if is_passed_on and (resolved[name] is not None or name == 'sampler'):
                call.arguments[name] = resolved[name]

    def stand_for(self, part: 'Saveable') -> None:
        """Remember the arguments of a part that was built from `**kwargs`, and not a parent's."""
        for call in vars(self)['_call'].with_parent():
            if call.passes_keywords_on:
                call.arguments = part.arguments | call.arguments
                call.passes_keywords_on = False

    def __reduce__(self) -> tuple[Any, ...]:
        return build, (type(self), self.arguments), (get_state(self),)

    def __setstate__(self, state: tuple[Any]) -> None:
        set_state(self, state[0])


class _Call:
    """A constructor's arguments, in an object that Keras does not search for weights to track.

    Attributes:
        arguments: What builds the object again.
        passes_keywords_on: Whether a parent's constructor may still add to `arguments`.
        parent: If the constructor is a user's, the call that it makes to the library's.
        own: The named arguments of the user's constructors, defaults included.
        own_keywords: What went into their `**kwargs`.
        stored_settings: What a stored object of the user's class had under `INHERITED`.
        former_defaults: What that object had under `FORMER_DEFAULTS`.
        is_resolved: Whether the library's arguments are the resolved settings of an algorithm.
    """

    def __init__(self) -> None:
        self.arguments: dict[str, Any] = {}
        self.passes_keywords_on = True
        self.parent: _Call | None = None
        self.own: dict[str, Any] = {}
        self.own_keywords: dict[str, Any] = {}
        self.stored_settings: dict[str, Any] = {}
        self.former_defaults: dict[str, Any] = {}
        self.is_resolved = False

    def with_parent(self) -> list['_Call']:
        return [self] if self.parent is None else [self, self.parent]


def _recording(init: Callable[..., None]) -> Callable[..., None]:
    """Wrap a constructor so that it keeps its arguments in the object's `_Call`."""
    signature = inspect.signature(init)
    parameters = list(signature.parameters.values())[1:]
    names = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    takes_keywords = any(p.kind is p.VAR_KEYWORD for p in parameters)

    @functools.wraps(init)
    def recording_init(self: Any, *args: Any, **kwargs: Any) -> None:
        call = vars(self).setdefault('_call', _Call())
        try:
            bound = signature.bind(self, *args, **kwargs)
        except TypeError as error:
            raise TypeError(f'{type(self).__name__}() {error}') from None
        bound.apply_defaults()
        named = {name: bound.arguments[name] for name in names}
        if not is_ours(init):
            if call.passes_keywords_on:  # A user's constructor is called again exactly as it was.
                call.arguments = {POSITIONAL: args, **kwargs} if args else dict(kwargs)
                call.passes_keywords_on = False
                call.parent = _Call()
            call.own |= named
            call.own_keywords |= {name: x for name, x in kwargs.items() if name not in named}
        elif (ours := call.parent or call).passes_keywords_on:
            # Our defaults are remembered too, so that changing one never changes a stored run.
            ours.arguments = named | ours.arguments
            ours.passes_keywords_on = takes_keywords
        init(self, *args, **kwargs)

    vars(recording_init)['__signature__'] = signature  # Keras reads it without unwrapping.
    return checks.with_flags(recording_init) if is_ours(init) else recording_init


def _renew_recording(cls: type) -> None:
    """Wrap an unpickled class's constructor anew. Its pickle holds an older release's wrapper."""
    for base in cls.__mro__:
        init: Any = vars(base).get('__init__')
        is_wrapped = getattr(getattr(init, '__code__', None), 'co_name', '') == 'recording_init'
        if is_wrapped and init.__globals__ is not globals():
            base.__init__ = _recording(init.__wrapped__)  # type: ignore[misc]


def build(cls: type, arguments: dict[str, Any]) -> Any:
    """Call a class with the arguments that one of its instances remembered."""
    _renew_recording(cls)
    keywords = dict(arguments)
    call = _Call()
    positional = keywords.pop(POSITIONAL, ())
    call.stored_settings = keywords.pop(INHERITED, {})
    call.former_defaults = keywords.pop(FORMER_DEFAULTS, {})
    if not (call.stored_settings or call.former_defaults):
        return cls(*positional, **keywords)
    # These are for the library's constructor, so they go around the user's.
    built: Any = object.__new__(cls)
    vars(built)['_call'] = call
    built.__init__(*positional, **keywords)
    return built


def get_state(target: Any, *, settings: bool = True) -> Any:
    """Return a copy of the state that `target` names, as nested dicts and lists of plain data.

    With `settings`, the state of each outermost Keras layer also holds its `get_settings`.
    """
    parts = parts_of(target)
    if parts is None:
        if _is_empty_list(target):  # Keras tracks lists with a class of its own.
            return []
        return np.array(target.numpy()) if _is_variable(target) else copy.deepcopy(target)
    has_settings = settings and _is_keras(target, 'Layer')
    for_parts = settings and not has_settings  # A layer's settings cover those of its parts.
    state = {name: get_state(part, settings=for_parts) for name, part in parts.items()}
    if unlisted := unlisted_parts(target):
        state[UNLISTED] = {name: get_state(x, settings=settings) for name, x in unlisted.items()}
    if has_settings:
        state[SETTINGS] = get_settings(target)
    return state


def set_state(target: Any, state: Any) -> None:
    """Invert `get_state`, in place."""
    if _is_variable(target):
        target.assign(state)
        return
    parts = parts_of(target) or {}
    state = dict(state)
    if _is_keras(target, 'Layer') and SETTINGS in state:
        set_settings(target, state.pop(SETTINGS))
    if _is_keras(target, 'Optimizer'):  # It may have been stored with no slots for a user's layers.
        parts = dict(list(parts.items())[: len(state)])
    for name, stored in state.pop(UNLISTED, {}).items():
        _set_unlisted(target, name, stored)
        parts.pop(name, None)  # The class may have listed it since.
    state = present_state(target, state)
    # A class may gain an optional part, which states from before then do not mention.
    parts = {k: x for k, x in parts.items() if k in state or x is not None}
    if parts.keys() != state.keys():
        raise ValueError(
            f'{type(target).__name__} has the state {list(parts)}, but was given {list(state)}.'
        )
    for name, part in parts.items():
        if is_live(part):
            set_state(part, state[name])
        elif not (_is_empty_list(part) and _is_empty_list(state[name])):
            setattr(target, name, copy.deepcopy(state[name]))
    if _is_keras(target, 'Layer') and not hasattr(target, 'saved'):
        derive_from_weights(target)


def derive_from_weights(model: Any) -> None:
    """Have layers recompute what they derive from their weights. They do that only on loading."""
    for layer in model._flatten_layers():
        if not isinstance(layer, Saveable):
            store: dict[str, Any] = {}
            layer.save_own_variables(store)
            layer.load_own_variables(store)


def get_settings(layer: Any) -> dict[str, Any]:
    """Return what a layer `remembers`, and by their paths its `frozen` parts and weights' rules."""
    parts = dict(named_parts(layer))
    classes = {cls.__name__ for each in layer._flatten_layers() for cls in type(each).__mro__}
    settings: dict[str, Any] = {
        'frozen': [path for path, part in parts.items() if not getattr(part, 'trainable', True)]
    }
    for kind in KINDS:
        rules = {path: getattr(x, kind) for path, x in parts.items() if _is_keras(x, 'Variable')}
        settings[kind] = {path: Rule.of(x, classes) for path, x in rules.items() if x is not None}
    return settings | {name: getattr(layer, name) for name in getattr(layer, 'remembers', ())}


def set_settings(layer: Any, settings: dict[str, Any]) -> None:
    """Invert `get_settings`. With no rules in them, the weights keep those that they have."""
    for path, part in named_parts(layer):  # A layer passes its flag down, so it comes first.
        trainable = path not in settings['frozen']
        if getattr(part, 'trainable', trainable) != trainable:
            part.trainable = trainable
        for kind in KINDS:
            if kind in settings and _is_keras(part, 'Variable'):
                rule = settings[kind].get(path)
                setattr(part, kind, rule and rule.in_place_of(getattr(part, kind)))
    for name in getattr(layer, 'remembers', ()):
        setattr(layer, name, settings.get(name))


def plain_parts(target: Any) -> dict[str, tuple[Any, str]]:
    """Return, by its path, the owner and the name of each part of a state that is no variable."""
    return {
        f'{path.rstrip("/")}/{name}': (owner, name)
        for path, owner in named_parts(target)
        for name, part in (parts_of(owner) or {}).items()
        if not (is_live(part) or _is_empty_list(part))
    }


def unlisted_parts(target: Any) -> dict[str, Any]:
    """For an object of a user's class, return the attributes whose weights nothing else saves."""
    if not isinstance(target, Saveable) or is_ours(type(target)):
        return {}
    given = [x for x in target.arguments.values() if isinstance(x, Saveable)]
    held = set().union(*map(_learned_ids, [target, getattr(target, 'policy', None), *given]))
    found = {}
    # Private names come last, since Keras lists the same layers again under its own.
    for name in sorted(vars(target), key=lambda name: (name.startswith('_'), name)):
        if new := _learned_ids(vars(target)[name]) - held:
            found[name] = vars(target)[name]
            held |= new
    return found


def named_parts(target: Any, path: str = '') -> Iterator[tuple[str, Any]]:
    """Yield an object and then each part of its state, however deep, with its path."""
    yield path or '/', target
    for name, part in (parts_of(target) or {}).items():
        yield from named_parts(part, f'{path}/{name}')


def trainable_variables(*targets: Any) -> list[Any]:
    """Return the trainable variables in objects' state, in the order in which they name them.

    An optimiser's slots are stored in this order, which, unlike Keras's, is part of the format.
    """
    parts = (part for target in targets for _, part in named_parts(target))
    return list({id(v): v for v in parts if _is_variable(v) and v.trainable}.values())


def _set_unlisted(target: Any, name: str, state: Any) -> None:
    try:
        set_state(getattr(target, name), state)
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(
            f'The stored weights of {type(target).__name__}.{name} do not fit it. Its constructor '
            'must make it, and build it, as it was when they were stored.'
        ) from error


def _learned_ids(target: Any) -> set[int]:
    """Return the ids of the variables and the replay buffers in an object's state."""
    parts = (part for _, part in named_parts(target))
    return {
        id(x) for x in parts if _is_variable(x) or (isinstance(x, Saveable) and x.is_saved_unlisted)
    }


def _is_plain(value: Any) -> bool:
    """Return whether a setting is a number, text or a schedule, or a list or a dict of those."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return all(item is None or _is_plain(item) for item in items)
    return isinstance(value, int | float | str) or hasattr(value, 'initial_learning_rate')


def _is_empty_list(target: Any) -> bool:
    return isinstance(target, list) and not target


def _is_keras(target: Any, kind: str) -> bool:
    """Check a type without importing Keras, which workers that only act never need."""
    return 'keras' in sys.modules and isinstance(target, getattr(sys.modules['keras'], kind))


def _is_variable(target: Any) -> bool:
    return _is_keras(target, 'Variable') or hasattr(target, 'read_value')


def parts_of(target: Any) -> dict[str, Any] | None:
    """Return the named parts of something that is restored in place; None for plain data."""
    if hasattr(target, 'saved') and not isinstance(target, type):
        return {name: getattr(target, name) for name in target.saved}
    if isinstance(target, dict):
        has_parts = target and all(type(key) is str and is_live(x) for key, x in target.items())
        return dict(target) if has_parts else None
    if _is_keras(target, 'Layer'):
        target = target.weights
    elif _is_keras(target, 'Optimizer'):
        target = target.variables
    elif not (isinstance(target, list | tuple) and target and all(map(is_live, target))):
        return None
    return {str(i): part for i, part in enumerate(target)}


def is_live(target: Any) -> bool:
    """Return whether something is restored in place, where plain data is replaced."""
    return _is_variable(target) or parts_of(target) is not None
