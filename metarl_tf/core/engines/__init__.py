"""Processes to run functions in: loky's on this machine, or Ray's on a cluster."""
