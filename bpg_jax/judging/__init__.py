"""The judge: a small model of the ratings, on the frozen features of any kind of model."""
