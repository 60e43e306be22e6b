"""The bodies of the service's requests and answers, from which its OpenAPI schema is made."""

from typing import Annotated, NotRequired

from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict  # pydantic reads the standard one only from Python 3.12

from icucast import limits

_STRICT = ConfigDict(strict=True, extra="forbid")
Text = Annotated[str, Field(max_length=256)]
Id = Annotated[Text | int | float, Field(description="Text. A whole number is read as its digits.")]
Time = Annotated[float | Text | None, Field(description="Hours since admission, or an ISO 8601 timestamp.")]


@with_config(_STRICT)
class Event(TypedDict):
    """An empty time means a static fact."""

    stay_id: Id
    time: NotRequired[Time]
    variable: Id
    value: int | float | bool | Text | None
    unit: NotRequired[Text | None]


@with_config(_STRICT)
class Stay(TypedDict):
    """Without a start, timestamps count from the stay's first event. After its `end` it gets no risk."""

    stay_id: Id
    start: NotRequired[Text | None]
    end: NotRequired[Time]


@with_config(_STRICT)
class Request(TypedDict):
    """All events so far of one stay or several. `time` is that of the prediction; without it, the model's own
    or, for an every-hour model, that of each stay's last event."""

    events: Annotated[list[Event], Field(max_length=limits.LIVE_EVENTS, fail_fast=True)]
    stays: NotRequired[Annotated[list[Stay], Field(max_length=limits.REQUEST_STAYS, fail_fast=True)]]
    time: NotRequired[Time]


class Prediction(TypedDict):
    """`low` and `high` bound a 90% interval, and are null where the method has none. A stay that cannot
    be scored has a null `prediction`, and a `reason`."""

    stay_id: str
    time: float
    outcome: str
    prediction: float | None
    low: float | None
    high: float | None
    reason: str | None


class Ignored(TypedDict):
    variable: str
    reason: str
    events: int


class Answer(TypedDict):
    """`ignored` is there only when some events were not used, and `caution` only with the built-in model."""

    predictions: list[Prediction]
    ignored: NotRequired[list[Ignored]]
    caution: NotRequired[str]


class Outcome(TypedDict):
    name: str
    binary: bool


class Variable(TypedDict):
    """Values outside low..high are ignored. A text variable has levels."""

    name: str
    unit: str | None
    static: bool
    levels: list[str]
    low: float | None
    high: float | None


class Times(TypedDict):
    """Any time from first to last or, where `only` is not empty, just those."""

    first: float
    last: float
    only: list[float]


class Description(TypedDict):
    """`hours` is the prediction time, if there is just one. `caution` is there only with the built-in model."""

    method: str
    outcomes: list[Outcome]
    variables: list[Variable]
    hours: float | None
    times: Times
    step: float
    caution: NotRequired[str]


class Health(TypedDict):
    status: str


class Refusal(TypedDict):
    detail: str
