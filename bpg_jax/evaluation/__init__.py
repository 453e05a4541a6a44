"""Whether a model is better: estimates from logs, blind tests and the report."""
