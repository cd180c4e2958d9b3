"""Regions for a Fast R-CNN: by selective search, or by a trained RPN."""
