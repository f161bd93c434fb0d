"""Prints docs/reference/python-api.md, from the signatures and docstrings of the public names."""

import importlib
import inspect
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np

# Each public module, and any public name that its __all__ cannot hold.
MODULES = {
    "lowtri": [],
    "lowtri.torch": ["Cache"],
    "lowtri.torch.distributed": [],
    "lowtri.flash_attn": [],
    "lowtri.onnxruntime": [],
}
OPENING = """# The Python API

`scripts/python_api.py` makes this page from the docstrings. [The guide](../python.md) has
examples."""


def docstring(name: str, thing: Any) -> str:
    if not thing.__doc__:
        sys.exit(f"{name} is public, but has no docstring")
    return inspect.cleandoc(thing.__doc__)


def signature(name: str, function: Any) -> str:
    """Without annotations, which most arrays have as Any and which Pythons print differently."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def heading(name: str, thing: Any) -> str:
    """How to call it, or the fields of a class that is only a record."""
    if not inspect.isclass(thing):
        return signature(name, thing)
    if "__init__" in vars(thing):
        return signature(name, thing.__init__)
    fields = [field for base in reversed(thing.__mro__) for field in inspect.get_annotations(base)]
    return f"class {name}" + (f", with the fields {', '.join(fields)}" if fields else "")


def entry(name: str, thing: Any) -> str:
    short = name.rpartition(".")[2]
    parts = [textwrap.fill(heading(short, thing), 100, subsequent_indent="    ")]
    parts.append(docstring(name, thing))
    for member, value in vars(thing).items() if inspect.isclass(thing) else ():
        if isinstance(value, property) and not member.startswith("_"):
            parts.append(f"{short}.{member}: {docstring(f'{name}.{member}', value)}")
    return "### {}\n\n```text\n{}\n```".format(name, "\n\n".join(parts))


def section(name: str) -> Iterator[str]:
    module = importlib.import_module(name)
    names = sorted([*module.__all__, *MODULES[name]], key=str.lower)
    dtypes = [each for each in names if isinstance(getattr(module, each), np.dtype)]
    yield f"## {name}\n\n{docstring(name, module)}"
    if dtypes:
        listed = ", ".join(f"`{each}`" for each in dtypes)
        yield f"Its NumPy [dtypes](../python.md#types) are {listed}."
    yield from (entry(f"{name}.{x}", getattr(module, x)) for x in names if x not in dtypes)


if __name__ == "__main__":
    print(OPENING, *(part for name in MODULES for part in section(name)), sep="\n\n")
