"""From labelled frames to batches: checks, splits, sampling and augmentation."""
