"""The decorators that compile a function, and the cache that keeps the machine code.

A kernel is serial, releases the GIL and allocates nothing: its caller passes outputs and scratch space, and
small temporaries come from `vectors.stack`. It checks no index.
"""

import contextlib
import functools
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import llvmlite.binding as llvm
import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from platformdirs import user_cache_path

from resect import __version__
from resect.runtime import progress
from resect.runtime.fingerprint import digest, fingerprint

_OPTIONS = {
    "nogil": True,
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},  # not "nnan", which would make isnan false
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
    "_nrt": False,  # no reference counts on array views
}

# What shapes machine code without being reachable from a kernel: the compilers, and these files' own settings.
_SOURCES = [Path(__file__).with_name(name).read_bytes() for name in ("kernel.py", "lanes.py")]
_TOOLCHAIN = digest(f"{sys.version_info[:2]} {numba.__version__} {__version__} {_SOURCES}")


def cache_folder() -> Path:
    """Where compiled kernels are kept; RESECT_CACHE overrides it."""
    return Path(os.environ.get("RESECT_CACHE") or user_cache_path("resect", appauthor=False))


class _KernelCache(NullCache):
    """One file for each function, signature and processor, named by their hash and so never stale."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def _path(self, signature: Any, codegen: Any) -> Path:
        key = digest(f"{fingerprint(self.function)} {signature} {codegen.magic_tuple()} {_TOOLCHAIN}")
        return cache_folder() / f"{self.function.__name__}-{key}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            payload = pickle.loads(self._path(signature, context.codegen()).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            progress.compiling()
            return None
        return CompileResult._rebuild(context, *payload)

    def save_overload(self, signature: Any, result: Any) -> None:
        (name, form, (machine_code, _)), description, *rest = result._reduce()
        # Parsing the bitcode would be most of the time to load. Nothing links to a kernel, so the entry's name will do.
        entry = llvm.parse_assembly(f'@"{description.llvm_cpython_wrapper_name}" = global i8 0').as_bitcode()
        path = self._path(signature, result.codegen)
        with contextlib.suppress(OSError):  # without a writable cache, each process compiles for itself
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
                file.write(numba.core.serialize.dumps(((name, form, (machine_code, entry)), description, *rest)))
            Path(file.name).replace(path)


def _compiled(function: Any, **options: bool) -> Any:
    if function.__closure__:
        # Variants of one closure, compiled by different processes, must not share a linker symbol.
        function.__qualname__ = f"{function.__name__}_{fingerprint(function)}"
    return numba.njit(function, **_OPTIONS, **options)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """For Python to call. Compiled on first use, and kept on disk."""
    dispatcher = _compiled(function)
    dispatcher._cache = _KernelCache(function)
    return functools.partial(dispatcher)  # which Numba refuses to call, so no kernel can link to it


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """For kernels to call, not Python. Its code is copied to each call.

    A real call would bind to whichever copy the linker met first, and copies round differently.
    """
    return cast(Callable[..., Any], _compiled(function, no_cpython_wrapper=True, forceinline=True))
