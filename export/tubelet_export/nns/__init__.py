"""Trains neural network suppression. `tubelet_server.temporal.nns` applies it."""
