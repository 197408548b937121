"""The `spkegen` command."""
