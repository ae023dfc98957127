"""Printing text from users' files on a terminal."""

import sys
import unicodedata

#: Controls, format marks (such as those that reverse text), line breaks, and bytes that are not UTF-8.
_UNSAFE_CATEGORIES = {"Cc", "Cf", "Cs", "Zl", "Zp"}
_JOINERS = "\u200c\u200d"  # format marks too, but part of Persian words and of emoji


def escape_control_characters(text: object) -> str:
    """Return `text` as one line, with each character that a terminal would act on written as its escape."""
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in _UNSAFE_CATEGORIES and character not in _JOINERS
        else character
        for character in str(text)
    )


def print_stderr(text: object) -> None:
    """Write one line to standard error."""
    print(escape_control_characters(text), file=sys.stderr, flush=True)
