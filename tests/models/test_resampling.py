"""The folded Haar steps against pytorch_wavelets, doing what the paper describes one step at a time."""

import pytest
import torch
from torch import nn

from nightrender.models.resampling import WaveletDown, WaveletUp

pytestmark = pytest.mark.filterwarnings("ignore:.*pkg_resources")


def test_down_is_dwt_then_convolution():
    from pytorch_wavelets import DWTForward

    torch.manual_seed(0)
    step, features = WaveletDown(5, 7, nn.Identity()), torch.randn(2, 5, 12, 8)
    low, (high,) = DWTForward(J=1, wave="haar")(features)
    torch.testing.assert_close(step(features), step.mix(torch.cat([low, *high.unbind(2)], dim=1)))


def test_up_is_convolution_then_idwt_then_fusion():
    from pytorch_wavelets import DWTInverse

    torch.manual_seed(0)
    step, features, skip = WaveletUp(7, 5, nn.Identity()), torch.randn(2, 7, 6, 4), torch.randn(2, 5, 12, 8)
    nn.init.normal_(step.subbands.weight, std=0.3)
    low, *high = step.subbands(features).chunk(4, dim=1)
    upsampled = DWTInverse(wave="haar")((low, [torch.stack(high, dim=2)]))
    torch.testing.assert_close(step(features, skip), step.fuse(torch.cat([upsampled, skip], dim=1)))
