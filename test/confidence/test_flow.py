import pytest
import torch
from torch.distributions import AffineTransform
from zuko.transforms import ComposedTransform, CouplingTransform

from gpify_ros.confidence.density import Density
from gpify_ros.confidence.flow import Flow

SHAPES = pytest.mark.parametrize("dim", [2, 7, 16])
VOLUMES = pytest.mark.parametrize("preserve_volume", [False, True])


def scrambled(module):
    torch.manual_seed(0)
    for parameter in module.double().parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return module


def zuko_twin(flow, dim):
    """The same networks in zuko's couplings, which invert and sum the determinant themselves."""

    def twin(index, coupling):
        def affine(fixed):
            scale, shift = torch.tanh(coupling.scale(fixed)), coupling.shift(fixed)
            scale = scale - coupling.preserve_volume * scale.mean(-1, keepdim=True)
            return AffineTransform(shift, scale.exp(), event_dim=1)

        in_first_half = torch.arange(dim) < dim // 2
        return CouplingTransform(affine, in_first_half if index % 2 else ~in_first_half)

    return ComposedTransform(*(twin(*pair) for pair in enumerate(flow.couplings)))


@SHAPES
@VOLUMES
def test_flow_matches_zuko(dim, preserve_volume):
    flow = scrambled(Flow(dim, 5, 8, preserve_volume))
    oracle = zuko_twin(flow, dim)
    x = torch.randn(20, dim, dtype=torch.float64)
    u, log_determinant = flow(x)
    torch.testing.assert_close(u, oracle(x))
    torch.testing.assert_close(log_determinant, oracle.log_abs_det_jacobian(x, u))
    torch.testing.assert_close(flow.inverse(x), oracle.inv(x))
    torch.testing.assert_close(flow.inverse(u), x)


@SHAPES
@VOLUMES
def test_log_determinant_is_that_of_the_autograd_jacobian(dim, preserve_volume):
    flow = scrambled(Flow(dim, 4, 8, preserve_volume))
    for x in torch.randn(5, dim, dtype=torch.float64):
        jacobian = torch.autograd.functional.jacobian(lambda point: flow(point)[0], x)
        torch.testing.assert_close(flow(x)[1], torch.linalg.slogdet(jacobian).logabsdet)
        assert not torch.allclose(jacobian, torch.eye(dim, dtype=torch.float64))


def test_couplings_move_probability_without_adding_any():
    density = Density(2, 2).double()
    density.base.directions = torch.eye(2, dtype=torch.float64)
    density.base.log_radius_std.fill_(0.2)
    axis = torch.linspace(-8, 8, 700, dtype=torch.float64)
    grid = torch.cartesian_prod(axis, axis)
    with torch.no_grad():
        before = density(grid)
        after = scrambled(density)(grid)
    assert (before - after).abs().max() > 1
    assert after.logsumexp(0).item() == pytest.approx(before.logsumexp(0).item(), abs=0.02)
