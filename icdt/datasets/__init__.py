"""Training and evaluation datasets, read in their published directory layouts."""
