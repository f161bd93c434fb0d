"""lowtri inside transformers. This module imports with or without it."""

from importlib.util import find_spec


def register() -> None:
    """Makes attn_implementation="lowtri" available, if transformers is installed."""
    if find_spec("transformers"):
        from lowtri.torch._transformers import _implementation

        _implementation.register()
