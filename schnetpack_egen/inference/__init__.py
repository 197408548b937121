"""Using a trained run: loading, prediction, scoring and the calculators."""
