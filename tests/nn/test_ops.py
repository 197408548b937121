import torch
from torch.testing import assert_close

from schnetpack_egen.nn.ops import max_by

INDEX = torch.tensor([0, 0, 1, 1, 1])
VALUES = torch.tensor([[1.0, -2.0], [3.0, -2.0], [0.5, 7.0], [-1.0, 8.0], [0.25, 6.0]], requires_grad=True)


def test_the_maximum_and_its_gradient_are_torchs_ties_included():
    found, expected = max_by(VALUES, INDEX, 2), torch.stack([part.amax(0) for part in VALUES.split([2, 3])])
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(result.square().sum(), VALUES) for result in (found, expected)))
