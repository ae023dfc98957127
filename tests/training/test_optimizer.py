import copy
import math

import pytest
import torch
from torch import nn

from nightrender.training.optimizer import Optimizer
from nightrender.training.update_rules import compute_cholesky_qr


def build_optimizer(network, name, learning_rate, weight_decay=0):
    optimizer = Optimizer(network, name, weight_decay=weight_decay, max_gradient_norm=math.inf)
    optimizer.learning_rate.fill_(learning_rate)
    return optimizer


def fit_convolution(name, steps, nan_steps=()):
    """Fit one convolution to another on strongly correlated inputs. Return the error and the optimizer."""
    torch.manual_seed(0)
    student, teacher = nn.Conv2d(4, 6, 3), nn.Conv2d(4, 6, 3).requires_grad_(False)
    optimizer = build_optimizer(student, name, 3e-3)
    for step in range(steps):
        inputs = torch.randn(16, 1, 1, 1) + 0.1 * torch.randn(16, 4, 6, 6)
        gradient = optimizer.compute_gradient((student(inputs) - teacher(inputs)).square().mean())
        if step in nan_steps:
            assert not optimizer.step(gradient * math.nan)
        optimizer.step(gradient)
        optimizer.update_eigenbases(step + 1)
    return (student.weight - teacher.weight).norm().item(), optimizer


def test_soap_converges_faster_than_adamw_on_correlated_inputs():
    assert fit_convolution("soap", 1200)[0] < 0.1 * fit_convolution("adamw", 1200)[0]


def test_adamw_matches_torch():
    torch.manual_seed(0)
    actual = nn.Conv2d(3, 4, 3)
    expected = copy.deepcopy(actual)
    optimizer = build_optimizer(actual, "adamw", 1e-2, weight_decay=0.01)
    reference = torch.optim.AdamW(expected.parameters(), 1e-2)
    for planes in torch.randn(5, 2, 3, 8, 8):
        optimizer.step(optimizer.compute_gradient(actual(planes).square().mean()))
        reference.zero_grad()
        expected(planes).square().mean().backward()
        reference.step()
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())


def test_muon_matches_torch():
    torch.manual_seed(0)
    actual, gradient = nn.Conv2d(4, 6, 3), torch.randn(6, 36)
    expected = nn.Parameter(actual.weight.detach().flatten(1).clone())
    expected.grad = gradient
    torch.optim.Muon([expected], lr=1, weight_decay=0, adjust_lr_fn="match_rms_adamw").step()
    build_optimizer(actual, "muon", 1).step(torch.cat([torch.zeros(6), gradient.flatten()]))
    torch.testing.assert_close(actual.weight.flatten(1), expected, atol=0.03, rtol=0)  # torch uses bf16


@pytest.mark.parametrize("name", ["muon", "soap"])
def test_non_finite_gradient_changes_nothing(name):
    (expected_error, expected), (error, actual) = fit_convolution(name, 9), fit_convolution(name, 9, (0, 4))
    assert error == expected_error
    torch.testing.assert_close(actual.state, expected.state, rtol=0, atol=0)


def test_cholesky_qr_matches_householder_qr_on_ill_conditioned_matrices():
    left, right = torch.linalg.qr(torch.randn(2, 3, 40, 40, generator=torch.Generator().manual_seed(0))).Q
    matrices = left * torch.logspace(0, -6, 40) @ right
    q, r = torch.linalg.qr(matrices.double())
    expected = q * r.diagonal(dim1=1, dim2=2).sign()[:, None]
    torch.testing.assert_close(compute_cholesky_qr(matrices), expected.float(), atol=1e-4, rtol=0)
