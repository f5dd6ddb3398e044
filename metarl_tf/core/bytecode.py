"""What a function does and which names it uses, read from its bytecode.

Bytecode is what runs, even in a notebook or after the file has been edited, and it holds no
comments. It differs between versions of Python.
"""

import bisect
import dis
import functools
import hashlib
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

_LAYOUT = ('NOP', 'EXTENDED_ARG')
_MUTATORS = ('append', 'add', 'extend', 'insert', 'update', 'setdefault', 'pop', 'clear')


@dataclass
class Reading:
    """A function's code, with that of the functions and classes that it defines.

    Attributes:
        steps: Its instructions, without `integers`.
        integers: The whole numbers that are written in it, in order.
        texts: The strings that are written in it.
        variables: The global variables that it reads.
        attributes: The attributes that it reads, of any object.
        imports: The modules that it imports. A relative one has its leading dots.
        changed_variables: The global and enclosing variables that it assigns to or adds to.
        changed_attributes: The same for attributes.
        changed_keys: The keys, written as text, that it assigns to in any dict.
    """

    steps: list[Any] = field(default_factory=list)
    integers: list[int] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    attributes: list[str] = field(default_factory=list)
    imports: list[str] = field(default_factory=list)
    changed_variables: set[str] = field(default_factory=set)
    changed_attributes: set[str] = field(default_factory=set)
    changed_keys: set[str] = field(default_factory=set)


def digest(text: str | bytes) -> str:
    """Return a short hash that is the same in every process."""
    data = text.encode(errors='backslashreplace') if isinstance(text, str) else text
    return hashlib.sha256(data).hexdigest()[:12]


@functools.lru_cache(maxsize=4096)
def read(code: types.CodeType) -> Reading:
    """Return what some code does. Comments, docstrings and line breaks make no difference."""
    reading = Reading()
    _read_into(reading, code)
    return reading


def functions_of(member: Any) -> Iterator[types.FunctionType]:
    """Yield the functions of a class's member: a method of any kind, or a property."""
    if isinstance(member, types.FunctionType):
        yield member
    elif isinstance(member, staticmethod | classmethod):
        yield from functions_of(member.__func__)
    elif isinstance(member, functools.cached_property):
        yield from functions_of(member.func)
    elif isinstance(member, property):
        yield from functions_of(member.fget)
        yield from functions_of(member.fset)


def _read_into(reading: Reading, code: types.CodeType) -> None:
    steps = [step for step in dis.get_instructions(code) if step.opname not in _LAYOUT]
    offsets = [step.offset for step in steps]
    for i, step in enumerate(steps):
        name, value = step.opname, step.argval
        if type(value) is int and _is_the_seed(steps, i):
            continue  # A run records its seed apart from its code.
        if step.opcode in dis.hasconst:
            value = _constant(reading, code.co_consts[step.arg or 0])
        elif step.opcode in dis.hasjrel:
            value = bisect.bisect_left(offsets, value)
        elif name == 'LOAD_SMALL_INT':
            value = _constant(reading, value)
        elif name in ('LOAD_GLOBAL', 'LOAD_NAME'):
            reading.variables.append(value)
        elif name in ('LOAD_ATTR', 'LOAD_METHOD', 'IMPORT_FROM'):
            reading.attributes.append(value)
        elif name == 'IMPORT_NAME':
            reading.imports.append('.' * steps[i - 2].argval + value)
        if _is_assigned_key(steps[i : i + 2]):
            reading.changed_keys.add(step.argval)
        if name in ('STORE_GLOBAL', 'STORE_DEREF', 'STORE_ATTR') or _is_added_to(steps[i : i + 3]):
            changed = reading.changed_attributes if 'ATTR' in name else reading.changed_variables
            changed.add(value)
        reading.steps.append((name, value))


def _constant(reading: Reading, value: Any) -> Any:
    if isinstance(value, types.CodeType):
        _read_into(reading, value)
        return 'code'
    if type(value) is int:
        reading.integers.append(value)
        return 'integer'
    if isinstance(value, str):
        reading.texts.append(value)
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)


def _is_the_seed(steps: list[dis.Instruction], i: int) -> bool:
    """Return whether an instruction loads the number of `set_seed(1)` or of `seed = 1`."""
    is_stored = any(
        x.opname.startswith('STORE') and x.argval == 'seed' for x in steps[i + 1 : i + 2]
    )
    return steps[i].opname.startswith('LOAD') and (is_stored or steps[i - 1].argval == 'set_seed')


def _is_assigned_key(steps: list[dis.Instruction]) -> bool:
    """Return whether two instructions are the `['key'] =` or the `['key'] +=` of a statement."""
    if len(steps) < 2 or steps[0].opname != 'LOAD_CONST' or not isinstance(steps[0].argval, str):
        return False
    return steps[1].opname == 'STORE_SUBSCR' or (steps[1].opname, steps[1].arg) == ('COPY', 2)


def _is_added_to(steps: list[dis.Instruction]) -> bool:
    """Return whether three instructions are `x.append(` or its like, or `x[key] = `."""
    if len(steps) < 3 or steps[0].opname not in ('LOAD_GLOBAL', 'LOAD_DEREF', 'LOAD_ATTR'):
        return False
    if steps[0].opname != 'LOAD_ATTR' and _is_assigned_key(steps[1:]):
        return False  # The rest of the dict stays as it is.
    is_method = steps[1].opname in ('LOAD_ATTR', 'LOAD_METHOD')
    return steps[1].argval in _MUTATORS if is_method else steps[2].opname == 'STORE_SUBSCR'
