"""Denoise a simulated mosaic in torch, score it, and fine-tune on it: python examples/torch_api.py out"""

import sys
from pathlib import Path

import torch
from torch.nn import functional as F

from nightrender import save_picture
from nightrender.color import apply_srgb_curve
from nightrender.metrics import compute_delta_e, compute_psnr, compute_ssim
from nightrender.models import PHVIISPNet
from nightrender.training import PHVILoss

SHOT, READ = 3e-3, 5e-5
torch.manual_seed(0)

# A scene of colored squares, for a camera whose RGB is linear sRGB.
linear_rgb = F.interpolate(torch.rand(1, 3, 4, 4) * 0.3, size=(64, 64))
target = apply_srgb_curve(linear_rgb)
# After pixel_unshuffle each color has four planes, one for each site of the 2×2 block. RGGB takes one each.
clean_rggb = F.pixel_unshuffle(linear_rgb, 2)[:, [0, 5, 6, 11]]
noisy_rggb = clean_rggb + (SHOT * clean_rggb + READ).sqrt() * torch.randn_like(clean_rggb)

model = PHVIISPNet.from_pretrained("fast")
with torch.no_grad():
    srgb = apply_srgb_curve(model(noisy_rggb, shot=SHOT, read=READ).rgb).clamp(0, 1)
print(f"PSNR {compute_psnr(srgb, target).item():.1f} dB")
print(f"SSIM {compute_ssim(srgb, target).item():.3f}")
print(f"CIEDE2000 {compute_delta_e(srgb, target).item():.2f}")
image = (srgb[0].permute(1, 2, 0) * 255).round().byte().numpy()
save_picture(image, Path(sys.argv[1]) / "denoised.png", overwrite=True)

criterion = PHVILoss()
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5)
for step in range(5):
    loss, terms = criterion(apply_srgb_curve(model(noisy_rggb, shot=SHOT, read=READ).rgb), target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.4f}")
