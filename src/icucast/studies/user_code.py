"""A method from a user's script or notebook: sending it to workers, and noticing that it was edited."""

import dataclasses
import dis
import io
import pickle
import site
import sys
import sysconfig
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from hashlib import blake2b
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import equinox as eqx

from icucast.errors import InputError

_INSTALLED = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
# Attributes of a class or module that change no result. Some differ from one process to the next.
_IGNORED = {
    *("__builtins__", "__cached__", "__file__", "__loader__", "__path__", "__spec__", "__warningregistry__"),
    *("__annotations__", "__dict__", "__doc__", "__firstlineno__", "__slotnames__", "__weakref__", "_abc_impl"),
}


def pickled(work: object) -> bytes:
    """Serialise work for another process, with the classes and functions that it cannot import."""
    file = io.BytesIO()
    try:
        _Pickler(file).dump(work)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"A method uses a value that cannot be sent to another process ({error}). "
            "Create that value inside the method, or run with --workers 1."
        ) from error
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):
    """Equinox reads a network's fields when its class is made, but cloudpickle only adds them afterwards."""

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is NotImplemented or not (isinstance(value, type) and issubclass(value, eqx.Module)):
            return reduced
        make_class, arguments, *rest = reduced
        static = {field.name: field.metadata.get("static", False) for field in dataclasses.fields(value)}
        return _network_class, (make_class, arguments, static), *rest


def _network_class(make_class: Callable[..., type], arguments: tuple[Any, ...], static: dict[str, bool]) -> type:
    metaclass, name, bases, namespace, *rest = arguments
    fields = {field: eqx.field(static=is_static, kw_only=True) for field, is_static in static.items()}
    namespace = namespace | fields | {"__annotations__": dict.fromkeys(fields, Any)}
    return make_class(metaclass, name, bases, namespace, *rest)


def method_version(method: object) -> str:
    """A hash of a method's settings, and of every class, function and value of the user's that it refers to.

    It follows the loaded code, since a notebook has no source file. Comments and line numbers do not count.
    """
    description = _Describer(_package(type(method).__module__)).describe(method)
    return blake2b(repr(description).encode(), digest_size=16).hexdigest()


class _Describer:
    """Turns a value into nested lists that are equal in every process. Libraries' code counts by its name."""

    def __init__(self, own_package: str) -> None:
        self._own_package = own_package  # the method's, which is the user's even if it is installed
        self._seen: dict[int, tuple[int, Any]] = {}  # each value is kept, so that its id is not used again

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, int | float | complex | str):
            return repr(value)
        if isinstance(value, bytes):
            return blake2b(value).hexdigest()
        if type(value) is tuple:
            return [self.describe(item) for item in value]
        if isinstance(value, set | frozenset):
            return self.describe(tuple(sorted(value, key=repr)))
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = (len(self._seen), value)
        return self.describe(self._parts(value))

    def _parts(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, ModuleType):
            return (value.__name__,) if self._is_library(value.__name__) else _attributes(value)
        if isinstance(value, type):
            if self._is_library(value.__module__):
                return value.__module__, value.__qualname__
            return value.__qualname__, value.__bases__, _attributes(value)
        if isinstance(value, FunctionType) and not self._is_library(value.__globals__.get("__name__", "")):
            return value.__code__, value.__defaults__, value.__kwdefaults__, _closure(value), _globals(value)
        if callable(value) and (name := self._name_in_library(value)):
            return (name,)
        match value:
            case FunctionType():  # made by a library, as by `jax.vmap` around a user's function
                return value.__code__.co_qualname, _closure(value)
            case CodeType():
                return value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
            case property():
                return (value.fget,)
            case cached_property():
                return (value.func,)
            case Mapping():
                return type(value), *value.items()
            case list():
                return type(value), *value
        state = None
        with suppress(Exception):  # a lock or an open file has no state to compare
            state = value.__reduce_ex__(4)
        return type(value), state, getattr(value, "__wrapped__", None)

    def _is_library(self, module: str) -> bool:
        if _package(module) == "icucast":  # `code_version` covers it
            return True
        if _package(module) in ("__main__", self._own_package):
            return False
        if path := getattr(sys.modules.get(module), "__file__", None):
            return path.startswith(_INSTALLED)
        return _package(module) in sys.stdlib_module_names

    def _name_in_library(self, function: Any) -> str | None:
        module = getattr(function, "__module__", None) or ""
        name = str(getattr(function, "__name__", ""))
        if self._is_library(module) and getattr(sys.modules.get(module), name, None) is function:
            return f"{module}.{name}"
        return None


def _package(module: str) -> str:
    return module.partition(".")[0]


def _attributes(owner: Any) -> tuple[Any, ...]:
    return tuple((name, value) for name, value in sorted(vars(owner).items()) if name not in _IGNORED)


def _closure(function: FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable was never set
            values.append(cell.cell_contents)
    return values


def _globals(function: FunctionType) -> list[Any]:
    """The global values that a function reads, and the modules that it imports when it runs."""
    values = []
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for place, step in enumerate(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                values.append(function.__globals__.get(step.argval))
            elif step.opname == "IMPORT_NAME":
                level, names = (earlier.argval for earlier in steps[place - 2 : place])
                with suppress(ImportError):
                    values.append(__import__(step.argval, function.__globals__, None, names, level))
    return values
