"""Frame in, `Result` out: the backbone, the model folder and the runtimes."""
