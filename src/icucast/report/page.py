"""The one template environment. Everything that a template prints is escaped unless it is a chart."""

from functools import cache
from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from icucast.report import wording
from icucast.report.effects import SMALL_GAIN

_FORMATS = ("fixed", "signed", "number", "percent", "fine_percent", "count", "counted", "span", "interval", "heading")


def render(template: str, /, **context: Any) -> Markup:
    """A template of `report/templates`. The formats of `wording.py` are there as filters and as names."""
    return Markup(_environment().get_template(template).render(context))


def stacked(figure: Any, form: wording.Format = wording.fixed) -> Markup:
    """A figure, with its interval in smaller type."""
    if not figure or not wording.known(figure["value"]):
        return Markup("<small>not estimable</small>")
    return Markup('{} <small class="span">{}</small>').format(form(figure["value"]), wording.span(figure, form))


def noted(text: str, note: str) -> Markup:
    """Text, with a note in smaller type if there is one."""
    return Markup("{} <small>{}</small>").format(text, note) if note else Markup.escape(text)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("icucast.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    formats = {name: getattr(wording, name) for name in _FORMATS}
    environment.filters |= formats
    environment.tests["known"] = wording.known
    environment.globals |= formats | {"stacked": stacked, "small_gain": SMALL_GAIN, "release": version("icucast")}
    return environment
