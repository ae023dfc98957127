"""Merge several exposures of one scene into one frame with a variance map."""
