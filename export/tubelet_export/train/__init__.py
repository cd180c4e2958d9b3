"""Trains a detector: recipes, targets, losses, schedules and the run."""
