"""Whether one model is better than another, from logs or from a blind test."""
