"""Bytes to RGB: camera messages and photo files become `H x W x 3` uint8 arrays."""
