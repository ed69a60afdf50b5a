"""Loading and describing a torch reference, and making its inputs."""
