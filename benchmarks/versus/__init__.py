"""The comparison with other libraries: what is run, running it, and showing the results."""
