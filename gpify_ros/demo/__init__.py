"""The photos, the drive and the picture of `gpify demo`."""
