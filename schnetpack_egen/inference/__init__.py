"""Using a trained run: prediction for files and for one moving structure, and scoring."""
