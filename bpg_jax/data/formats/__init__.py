"""The shapes that other programs write, each with an adapter to plain rows."""
