"""The errors that jaxedge raises, and the source lines that they point at."""

import linecache
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class SourceLine:
    """A line of the user's own program."""

    file: str
    number: int
    layer: str = field(default="", compare=False)
    """The name of the layer that the line ran for, such as `encoder/Dense_0`. Empty where the line says it all."""

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.number}"

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()


def printable(text: str) -> str:
    """A user's text, without what would move a terminal's cursor or change its colours."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def describe(message: str, where: SourceLine | None = None, hint: str | None = None) -> str:
    """What happened, where, and what to do about it."""
    lines = [message]
    if where:
        lines.append(f"  {where}   {where.text}".rstrip())
    if hint:
        lines.append(f"hint: {hint}")
    return "\n".join(lines)


class JaxEdgeError(Exception):
    """The base of every error that jaxedge raises."""

    def __init__(self, message: str, *, where: SourceLine | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message, self.where, self.hint = message, where, hint

    def __str__(self) -> str:
        return describe(self.message, self.where, self.hint)


class InputError(JaxEdgeError):
    """An argument, an option or a file is not what it must be."""


class UnsupportedError(JaxEdgeError):
    """The program is valid JAX, but cannot be compiled."""


class WorkspaceError(UnsupportedError):
    """No way was found to fit the workspace into a limit."""

    def __init__(self, message: str, *, least: int = 0, hint: str | None = None) -> None:
        super().__init__(message, hint=hint)
        self.least = least


class RamError(UnsupportedError):
    """A board has too little RAM."""

    def __init__(self, message: str, *, missing: int = 0, hint: str | None = None) -> None:
        super().__init__(message, hint=hint)
        self.missing = missing
        """About how many bytes the workspace would have to lose."""


class DeadlineError(JaxEdgeError):
    """A call may take longer than its deadline."""


class ToolError(JaxEdgeError):
    """An outside program, such as Zig or QEMU, is missing or failed."""


class RunError(JaxEdgeError):
    """The compiled program did not return a result."""

    def __init__(
        self, message: str, *, where: SourceLine | None = None, hint: str | None = None, status: int | None = None
    ) -> None:
        super().__init__(message, where=where, hint=hint)
        self.status = status
        """What the model returned. None if it never did, as after a crash or a timeout."""

    def __str__(self) -> str:
        prefix = "" if self.status is None else f"the model returned status {self.status}: "
        return prefix + super().__str__()


class JaxEdgeWarning(UserWarning):
    """The program compiles, but part of it may not be what its author expects."""
