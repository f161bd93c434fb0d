"""lowtri inside transformers. This module imports with or without it."""

import functools
import re
import warnings
from importlib.util import find_spec
from typing import Any

OLDEST_VERSION = (5, 4)  # as in pyproject.toml


def require_supported_version() -> None:
    import transformers

    version = transformers.__version__
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_VERSION:
        oldest = ".".join(map(str, OLDEST_VERSION))
        raise ImportError(f"lowtri needs transformers {oldest} or later, but this is {version}")


@functools.cache
def _wrap(owner: type, name: str, wrapper: Any) -> None:
    """Has wrapper(original, self, ...) called in a method's place, if there is such a method."""
    if original := getattr(owner, name, None):
        method = functools.wraps(original)(lambda *args, **kw: wrapper(original, *args, **kw))
        setattr(owner, name, method)


def register() -> None:
    """Makes attn_implementation="lowtri" available, if a transformers that allows it is there."""
    try:
        if not find_spec("transformers"):
            return
        require_supported_version()
        from transformers import (
            AttentionInterface,
            AttentionMaskInterface,
            GenerationMixin,
            PreTrainedModel,
        )

        from lowtri.torch._transformers import _attention, _generation, _internals, _loading, _mask

        for name in _internals.LOADING_METHODS:
            _wrap(PreTrainedModel, name, getattr(_loading, name))
        for name, wrapper in _internals.GENERATION_METHODS.items():
            _wrap(GenerationMixin, name, getattr(_generation, wrapper))
    except Exception as error:  # the rest of lowtri.torch must outlive any broken install
        warnings.warn(f'attn_implementation="lowtri" is not available: {error}', stacklevel=3)
        return
    AttentionInterface.register("lowtri", _attention.attention)
    # Some layers look the name up as an attribute, and quietly run eager if there is none.
    AttentionInterface.lowtri = staticmethod(_attention.attention)
    # Without a mask function of its own name, an implementation is given no mask at all.
    AttentionMaskInterface.register("lowtri", _mask.create_mask)
