"""Simulated tasks on which a pretrained chat model is trained, and set against a good prompt."""
