"""One row of a user's data."""

import dataclasses


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    """A text or a pair of texts, with its label if it has one."""

    text: str
    pair: str | None = None
    label: str | None = None
    file: str = "example"
    line: int = 0

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file
