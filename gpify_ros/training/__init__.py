"""From a folder of photos to a model folder."""
