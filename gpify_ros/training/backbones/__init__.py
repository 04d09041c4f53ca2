"""Trains a backbone and its head by gradient descent. See docs/networks.md."""
