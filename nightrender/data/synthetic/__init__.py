"""Synthetic training data: clean scenes are augmented, then passed through a random lens and sensor."""
