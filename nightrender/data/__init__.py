"""Datasets of RAW files and their target images, for training and evaluation."""
