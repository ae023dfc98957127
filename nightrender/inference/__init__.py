"""Runs the network over a frame: backends, tile readers and tiling."""
