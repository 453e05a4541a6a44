"""A transformer that learns from its own replies to restaurant customers."""
