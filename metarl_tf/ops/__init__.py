"""Stateless maths.

Axes: N episodes or trials, T time, S steps laid end to end, B minibatch, O observation, A action.
"""
