"""What every layer builds on: specs, spaces, batches, checks and the contracts."""
