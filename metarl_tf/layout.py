"""The names of the files in a run folder."""

PROGRESS, TEXT_LOG, VARIANT = 'progress.csv', 'debug.log', 'variant.json'
EVENTS = 'events.out.tfevents'
META_TEST, EARLIER = 'meta_test', 'earlier'
