"""BPG against TRL's KTO."""
