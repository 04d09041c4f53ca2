"""Adversarial images and camera faults, against a trained model."""
