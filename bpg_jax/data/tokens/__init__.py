"""The Tokenizer protocol and its two implementations."""
