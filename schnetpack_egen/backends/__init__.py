"""Eager, native and traced execution: the same numbers at different speeds. No saved model depends on it."""
