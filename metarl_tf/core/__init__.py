"""What every layer builds on: specs, spaces, batches, seeding, checks and the contracts."""
