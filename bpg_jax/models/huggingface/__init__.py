"""Hugging Face folders, in and out. Only JSON, Jinja and safetensors files are ever parsed."""
