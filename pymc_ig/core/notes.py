"""Notes and errors carry a code, so that no decision rests on the wording of a message."""

from collections.abc import Iterable
from enum import StrEnum, auto
from typing import Self


class Code(StrEnum):
    """What a note or an error is about. Only those that some decision reads have a code."""

    NO_FINITE_BOUND = auto()  # the data do not determine the variables in `elements`
    QUANTITY_REFUSED = auto()  # the quantities in `elements` have no bound, though others may
    BOUND_MISSING = auto()  # a study could not compute its bound
    BEST_MODEL = auto()  # a cell of `compare` is empty since no model is better
    SECOND_MODE = "second_mode"  # the posterior has another mode. Fits store this value


class Note(str):
    """A line of a result's `notes`. It prints, compares and is stored as its text.

    `elements` names the variables or elements that it is about.
    """

    code: Code | None
    elements: tuple[str, ...]

    def __new__(cls, text: str, code: Code | None = None, elements: Iterable[str] = ()) -> Self:
        note = super().__new__(cls, text)
        note.code, note.elements = code, tuple(elements)
        return note


def has_code(note: str, code: Code) -> bool:
    """Say whether a note, which may be a plain string, has this code."""
    return isinstance(note, Note) and note.code is code


def with_code(notes: Iterable[str], code: Code) -> list[Note]:
    return [note for note in notes if isinstance(note, Note) and note.code is code]
