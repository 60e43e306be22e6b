"""How results show themselves: one line as a `repr`, and their summary when printed or in a notebook."""

from html import escape
from typing import TYPE_CHECKING


class Displayed:
    """A result with a `summary` in plain text. Declare a dataclass with `repr=False`, or it lists its arrays."""

    if TYPE_CHECKING:

        @property
        def summary(self) -> str: ...

    def __repr__(self) -> str:
        first_line = self.summary.partition("\n")[0]
        return f"<{type(self).__name__}: {first_line}>"

    def __str__(self) -> str:
        return self.summary

    def _repr_html_(self) -> str:
        return f"<pre>{escape(self.summary)}</pre>"
