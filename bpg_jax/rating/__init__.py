"""Getting ratings: from people on a page, in a sheet or a terminal, or from a program."""
