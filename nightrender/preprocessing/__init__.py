"""From sensor samples to linear signal: normalization, calibration frames, binning and packing."""
