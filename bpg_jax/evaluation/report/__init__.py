"""The HTML report on a run."""
