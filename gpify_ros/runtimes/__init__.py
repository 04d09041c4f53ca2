"""Ways to run a network and its scorer on a batch of images."""
