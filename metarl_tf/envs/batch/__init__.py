"""Many copies of an env, stepped as arrays. `wrapped` chooses among the ways to do that."""
