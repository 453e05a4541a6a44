"""One loop, from replies to a model. Read `pipeline.py` first, and then `loop.py`."""
