"""The patterns that text must match, and msgspec's validation errors in words."""

import re

# In each pattern the lookahead is needed because $ matches before a final newline.
ID_PATTERN = r"^[^\x00-\x20/.]([^\x00-\x1f/]*[^\x00-\x20/])?$(?!\n)"  # Usable as a segment of a URL path.
NAME_PATTERN = r"^[^\x00-\x20][^\x00-\x1f]*$(?!\n)"
FREE_TEXT_PATTERN = r"^[^\x00]*$"  # PostgreSQL cannot store NUL in text.

_REQUIREMENT_BY_PATTERN = {
    ID_PATTERN: (
        "must not be empty, begin with a dot, begin or end with a space, "
        "or contain a slash or a control character"
    ),
    NAME_PATTERN: "must not be empty, begin with a space or contain a control character",
    FREE_TEXT_PATTERN: "must not contain the NUL character",
}
_WORDS_BY_OPERATOR = {"<=": "at most", ">=": "at least", "<": "less than", ">": "greater than"}
_WORDS_BY_TYPE = {
    "str": "text",
    "int": "an integer",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "an object",
}


def format_validation_error(message: str, field_name: str | None = None) -> str:
    """Reword a message of msgspec as ``field: requirement.``

    msgspec reports a violation only as text. ``field_name`` replaces the JSON path at the end of that text.
    """
    problem, _, path = message.partition(" - at `")
    return f"{field_name or path.removesuffix('`') or 'body'}: {_format_requirement(problem)}."


def _format_requirement(problem: str) -> str:
    if match := re.fullmatch(r"Expected `str` matching regex (.+)", problem):
        return next(words for pattern, words in _REQUIREMENT_BY_PATTERN.items() if repr(pattern) == match[1])
    if match := re.fullmatch(r"Expected `(\w+)` of length ([<>]=) (\d+)", problem):
        unit = "characters" if match[1] == "str" else "items"
        return f"must have {_WORDS_BY_OPERATOR[match[2]]} {match[3]} {unit}"
    if match := re.fullmatch(r"Expected `\w+` ([<>]=?) (\S+)", problem):
        return f"must be {_WORDS_BY_OPERATOR[match[1]]} {match[2].removesuffix('.0')}"
    if match := re.fullmatch(r"Expected `(.+)`, got `\w+`", problem):
        return "must be " + " or ".join(_WORDS_BY_TYPE.get(name, name) for name in match[1].split(" | "))
    if match := re.fullmatch(r"Object missing required field (.+)", problem):
        return f"the field {match[1]} is required"
    if match := re.fullmatch(r"Object contains unknown field (.+)", problem):
        return f"the field {match[1]} is unknown; /openapi.json lists the fields"
    if match := re.fullmatch(r"Invalid enum value (.+)", problem):
        return f"{match[1]} is not one of the choices, which /openapi.json lists"
    if problem == "Invalid RFC3339 encoded date":
        return "must be a date such as 2025-01-31"
    return problem
