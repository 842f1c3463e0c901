"""Names that mean something to a path, a terminal, markup, a compiler or a format string."""

import re

CONTROL_CHARACTER = re.compile("[\0-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

AWKWARD_NAMES = [
    "../x",
    "/x",
    "[bold]x[/bold][/]",
    "</script><b>",
    "*/ /* model */",
    "\x1b[31mred\x1b]0;title\x07",
    "\x9b31m",
    "a\0b",
    "a\r\nb",
    "\u202egpj.exe\u2066",
    '"q\\"',
    "%s {0} $x",
    "-o",
    "名前 🙂",
    "long" * 15_000,
]
