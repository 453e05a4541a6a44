"""The page on which a team rates: who is asked what, what they answered, and the server."""
