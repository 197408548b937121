"""The types that every layer shares: batch fields, targets, conditions and the model card."""
