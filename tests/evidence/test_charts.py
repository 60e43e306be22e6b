import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icucast.report import wording
from icucast.report.axes import Axis
from icucast.report.charts import Line, Row, bars, dots, heat, lines


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1), st.sampled_from([1e-6, 1e-3, 1.0]))
def test_an_axis_holds_its_values_between_a_few_ticks(numbers, scale):
    values = np.array(numbers) * scale
    axis = Axis().around(values, [np.nan])
    assert (np.abs(axis.place(values) - 50) <= 50).all()
    assert 2 <= len(axis.ticks) <= 8


def test_a_line_is_drawn_where_its_values_lie_and_breaks_at_a_gap():
    chart = lines([Line([0, 1, 2, 3, 4], [0, 10, np.nan, 5, 5])], Axis(low=0, high=4), Axis(low=0, high=10))
    assert re.findall(r' d="([^"]*)"', chart) == ["M0,100 25,0M75,50 100,50"]


def test_a_negative_bar_runs_left_from_zero():
    assert '<rect x="25.0%" width="25.0%"' in bars([Row("lactate", -1)], Axis(low=-2, high=2))


def test_names_stay_text_in_every_chart():
    name = '"><b>'
    for chart in (
        lines([Line([0, 1], [0, 1], name)], Axis(name), Axis(name)),
        dots([Row(name, 1, texts=[name])], Axis(name), headings=[name, name]),
        heat([[1]], [name], [name], corner=name),
    ):
        assert "<b>" not in chart
        assert "&lt;b&gt;" in chart


@pytest.mark.parametrize(
    ("form", "value", "text"),
    [
        (wording.number, 1234.5, "1,234"),
        (wording.number, 0.012345, "0.0123"),
        (wording.number, 100.0, "100"),
        (wording.percent, 0.996, "99.6%"),
        (wording.percent, 0.5, "50%"),
        (wording.signed, -0.0001, "0.000"),
        (wording.fixed, np.nan, wording.UNKNOWN),
    ],
)
def test_figures_as_text(form, value, text):
    assert form(value) == text
