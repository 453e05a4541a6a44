"""From a row's names and values to the fields of a record."""
