"""Reads a classifier that a user already has."""
