"""The engine on an NVIDIA GPU. Only `cuda.py` and `convolution.py` need one."""
