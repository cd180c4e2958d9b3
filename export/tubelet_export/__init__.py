"""Builds, trains, compresses, exports and evaluates detectors."""
