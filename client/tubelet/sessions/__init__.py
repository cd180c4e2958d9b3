"""The core that `Client` and `AsyncClient` share: sending, reading and resuming."""
