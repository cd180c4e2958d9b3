"""The detector as a torch module, and the ways to get one."""
