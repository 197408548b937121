"""What the host's task and callbacks lack."""
