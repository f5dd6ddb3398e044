"""The names of the files in a run folder, and of the columns that every run logs."""

PROGRESS, TEXT_LOG, VARIANT = 'progress.csv', 'debug.log', 'variant.json'
EVENTS = 'events.out.tfevents'
META_TEST, EARLIER = 'meta_test', 'earlier'

STEPS, SECONDS, RETURN = 'TotalEnvSteps', 'Time/Total', 'Evaluation/AverageReturn'
