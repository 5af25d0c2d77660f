"""Everything that can go wrong, in the terms that users see."""


class Error(Exception):
    """The base of every error that spu-kernels raises on purpose."""


class UnsupportedError(Error):
    """The program asks for something that cannot be done on secret values."""


class RangeError(Error):
    """A number does not fit the fixed-point encoding."""


class PartyError(Error):
    """Another party failed, vanished or disagrees."""


class ConfigError(Error):
    """An option, a cluster file or a share file is wrong."""


class PrecisionWarning(UserWarning):
    """Rounding to fixed point has ruined a result."""
