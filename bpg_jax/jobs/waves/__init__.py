"""The parts of `improve`: waves of ratings, each learned from, and then a blind test."""
