"""The shapes in which users keep their data, each brought to the same rows."""
