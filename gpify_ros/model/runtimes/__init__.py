"""Ways to compute `tail(backbone(resize(frame)))`. The maths is in those modules, not here."""
