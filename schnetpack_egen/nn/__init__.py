"""Representations and readouts: tensors in, tensors out. All of it must pass `torch.jit.script`."""
