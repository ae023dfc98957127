"""Scoring our renders, or another tool's images, against references."""
