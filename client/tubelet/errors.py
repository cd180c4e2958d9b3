"""Errors that a user can act on. The command line prints these without a traceback."""


class TubeletError(Exception):
    """The message names the thing, the cause and, where there is one, the way out."""


class InputError(TubeletError, ValueError):
    """A file, frame or setting cannot be used."""


class ModelError(InputError):
    """A model file or checkpoint cannot be used."""


class DeviceError(TubeletError):
    """The GPU cannot be used, or has failed for good."""
