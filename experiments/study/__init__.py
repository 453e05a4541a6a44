"""What the training experiments share: arms and seeds, tables, data sets and raters."""
