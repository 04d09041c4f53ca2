"""Ways to compute `Whole(backbone, tail)(resize(frame))`. The maths is not here."""
