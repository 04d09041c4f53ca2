"""Frame in, `Result` out: the backbone, the model and its folder."""
