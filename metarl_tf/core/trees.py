"""Trees: arrays with a common leading axis of rows, nested in dicts, tuples and lists.

None is a tree with no arrays. No function here edits a tree that it is given.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Tree = Any


def apply(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Return a tree of `function(array, *the others' arrays in the same place)`."""
    if type(tree) is np.ndarray:
        return function(tree, *others)
    if isinstance(tree, dict):
        return {k: apply(function, part, *(x[k] for x in others)) for k, part in tree.items()}
    if isinstance(tree, tuple | list):
        parts = [apply(function, *each) for each in zip(tree, *others, strict=True)]
        return getattr(tree, '_make', type(tree))(parts)
    return None if tree is None else function(tree, *others)


def are_equal(first: Tree, second: Tree) -> bool:
    """Return whether two trees have the same parts and values. NaN equals NaN."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(are_equal(first[k], second[k]) for k in first)
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(are_equal, first, second))
    first, second = np.asarray(first), np.asarray(second)
    return np.array_equal(first, second, equal_nan=first.dtype.kind == second.dtype.kind == 'f')


def copy(tree: Tree) -> Tree:
    """Return a tree that shares no memory with this one."""
    return apply(np.ndarray.copy, tree)


def take(tree: Tree, rows: Any) -> Tree:
    """Return some rows: those of an index or a mask, or all of them for None."""
    return tree if rows is None else apply(lambda array: array[rows], tree)


def put(tree: Tree, rows: Any, values: Tree) -> Tree:
    """Return a tree with other values in some rows, which are given as for `take`."""

    def replaced(array: np.ndarray, new: np.ndarray) -> np.ndarray:
        array = array.copy()
        array[rows] = new
        return array

    return values if rows is None else apply(replaced, tree, values)


def concatenate(trees: list[Tree]) -> Tree:
    """Return the rows of several trees as one."""
    return trees[0] if len(trees) == 1 else apply(lambda *arrays: np.concatenate(arrays), *trees)
