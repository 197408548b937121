"""The tuned path: the same numbers as the eager modules, sooner. No saved model depends on it."""
