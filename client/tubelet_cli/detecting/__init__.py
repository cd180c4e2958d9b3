"""The parts of `tubelet detect`."""
