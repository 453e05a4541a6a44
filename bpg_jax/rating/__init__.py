"""Having people rate replies blind."""
