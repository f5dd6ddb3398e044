"""The built-in task families, one to a file."""
