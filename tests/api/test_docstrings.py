"""`help()` explains every parameter, field and result of the public names."""

import dataclasses
import inspect
import re
import typing

import pytest

import icucast
from icucast.sources.options import ReadKeywords

PUBLIC = {name: getattr(icucast, name) for name in icucast.__all__}
FUNCTIONS = [name for name, member in PUBLIC.items() if inspect.isfunction(member)]
RESULTS = [name for name, member in PUBLIC.items() if inspect.isclass(member) and member is not icucast.InputError]


def section(documented, title):
    """The text under a numpydoc heading, or nothing."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(documented.__doc__ or ""), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True)).get(title, "")


def explained(documented, title):
    """The names in a section that are followed by an indented explanation."""
    entries = re.findall(r"^(\w+(?:, \w+)*)(?: : .*)?\n +\S", section(documented, title), flags=re.MULTILINE)
    return {name for entry in entries for name in entry.split(", ")}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_explains_its_parameters_and_its_result(name):
    function = PUBLIC[name]
    signature = inspect.signature(function)
    assert explained(function, "Parameters") == signature.parameters.keys() - {"reading"}
    if "reading" in signature.parameters:
        assert signature.parameters["reading"].annotation == typing.Unpack[ReadKeywords]
        assert explained(function, "Other Parameters") == ReadKeywords.__annotations__.keys()
    result = signature.return_annotation
    assert result is None or section(function, "Returns")
    if getattr(result, "__module__", "").startswith("icucast."):
        assert getattr(icucast, result.__name__) is result


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_explains_its_fields(name):
    result = PUBLIC[name]
    fields = (
        [field.name for field in dataclasses.fields(result)] if dataclasses.is_dataclass(result) else result._fields
    )
    title = "Parameters" if hasattr(result, "get_params") else "Attributes"  # an estimator's fields are its settings
    assert {field for field in fields if not field.startswith("_")} <= explained(result, title)
