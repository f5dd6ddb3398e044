"""What a function does and which names it uses, read from its bytecode.

Bytecode is what runs, even in a notebook or after the file has been edited, and it holds no
comments. It differs between versions of Python. Where a pattern of instructions is not recognised,
more is compared and never less, so the worst outcome is a refusal that the user can waive.
"""

import bisect
import collections
import dis
import functools
import hashlib
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

TALLY = '<tally>'
"""A use that only adds to a value or replaces it, as `calls += 1` and `returns.append(x)` do."""

WHOLE = '<whole>'
"""A use that may read any part of a value, as passing it to a function does."""

_LAYOUT = ('NOP', 'EXTENDED_ARG')
_LOADS_OF_GLOBALS = ('LOAD_GLOBAL', 'LOAD_NAME')
_LOADS_OF_ENCLOSED = ('LOAD_DEREF', 'LOAD_CLASSDEREF', 'LOAD_FROM_DICT_OR_DEREF')
_LOADS_OF_ATTRIBUTES = ('LOAD_ATTR', 'LOAD_METHOD')
_LOADS_OF_CONSTANTS = ('LOAD_CONST', 'LOAD_SMALL_INT')


@dataclass
class Reading:
    """A function's code, with that of the functions and classes that it defines.

    Attributes:
        steps: Its instructions, without `integers` and `seeds`.
        integers: The whole numbers that are written in it, in order, without `seeds`.
        seeds: The numbers that it gives to `set_seed`, or assigns to a variable `seed`.
        texts: The strings that are written in it.
        variables: The global variables that it loads.
        uses: For each global or enclosing variable, how it is used: `TALLY`, `WHOLE`, or the names
            of the attributes that are read from it.
        attributes: The attributes that it reads, of any object.
        tallied_attributes: The attributes that it adds to without reading them.
        assigned_attributes: The attributes that it assigns to.
        imports: The modules that it imports. A relative one has its leading dots.
    """

    steps: list[tuple[str, Any]] = field(default_factory=list)
    integers: list[int] = field(default_factory=list)
    seeds: list[int] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    uses: dict[str, set[str]] = field(default_factory=lambda: collections.defaultdict(set))
    attributes: list[str] = field(default_factory=list)
    tallied_attributes: list[str] = field(default_factory=list)
    assigned_attributes: list[str] = field(default_factory=list)
    imports: list[str] = field(default_factory=list)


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
        value = step.argval
        if _is_a_seed(steps, i):
            reading.seeds.append(value)
            continue
        if step.opcode in dis.hasconst:
            value = _constant(reading, code.co_consts[step.arg or 0])
        elif step.opname == 'LOAD_SMALL_INT':
            value = _constant(reading, value)
        elif step.opcode in dis.hasjrel:
            value = bisect.bisect_left(offsets, value)  # Counted in steps, less the layout.
        elif step.opname == 'IMPORT_NAME':
            reading.imports.append('.' * steps[i - 2].argval + value)
        else:
            _note_name(reading, step, steps[i + 1 : i + 5])
        reading.steps.append((step.opname, value))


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


def _is_a_seed(steps: list[dis.Instruction], i: int) -> bool:
    """Return whether an instruction loads the number of `set_seed(1)` or of `seed = 1`."""
    if steps[i].opname not in _LOADS_OF_CONSTANTS or type(steps[i].argval) is not int:
        return False
    is_assigned = steps[i + 1].opname.startswith('STORE') and steps[i + 1].argval == 'seed'
    return is_assigned or steps[i - 1].argval == 'set_seed'


def _note_name(reading: Reading, step: dis.Instruction, after: list[dis.Instruction]) -> None:
    """Note how an instruction uses a variable or an attribute, given the next few instructions."""
    name = step.argval
    if step.opname in _LOADS_OF_GLOBALS:
        reading.variables.append(name)
    if step.opname in (*_LOADS_OF_GLOBALS, *_LOADS_OF_ENCLOSED):
        if _is_a_tally(name, after):
            reading.uses[name].add(TALLY)
        else:
            reads_attribute = after[0].opname in _LOADS_OF_ATTRIBUTES
            reading.uses[name].add(after[0].argval if reads_attribute else WHOLE)
    elif step.opname == 'STORE_DEREF':
        reading.uses[name].add(TALLY)
    elif step.opname in _LOADS_OF_ATTRIBUTES and _is_a_tally(name, after):
        reading.tallied_attributes.append(name)
    elif step.opname in (*_LOADS_OF_ATTRIBUTES, 'IMPORT_FROM'):
        reading.attributes.append(name)
    elif step.opname == 'STORE_ATTR':
        reading.assigned_attributes.append(name)


def _is_a_tally(name: str, after: list[dis.Instruction]) -> bool:
    """Return whether the load of x begins `x.append(y)`, `x[key] = y` or `x += 1`."""
    first, *rest = (step for step in after if step.opname != 'SWAP')
    if first.opname in _LOADS_OF_ATTRIBUTES:
        return first.argval in ('append', 'extend', 'add')
    if first.opname not in (*_LOADS_OF_CONSTANTS, 'LOAD_FAST') or len(rest) < 2:
        return False
    if rest[0].opname == 'STORE_SUBSCR':
        return True
    return rest[0].argrepr == '+=' and rest[1].opname.startswith('STORE') and rest[1].argval == name
