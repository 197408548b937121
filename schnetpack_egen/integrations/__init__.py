"""One file for each outside program that runs a model."""
