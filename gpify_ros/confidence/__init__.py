"""Maths on features: the flow, GPify, and how both are fitted."""
