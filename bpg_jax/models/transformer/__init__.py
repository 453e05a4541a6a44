"""Decoder-only transformers: every supported family is these blocks with other settings."""
