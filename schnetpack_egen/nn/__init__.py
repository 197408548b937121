"""Representations and readouts: tensors in, tensors out. The sparse ones must pass `torch.jit.script`."""
