"""The `tubelet` command."""
