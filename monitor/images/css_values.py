"""Evaluation of CSS values: `var()` substitution, and conversion of colour functions to sRGB."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from itertools import takewhile

import lightningcss
import tinycss2
from coloraide import Color
from tinycss2.ast import FunctionBlock, Node, ParenthesesBlock

MAX_VALUE_LENGTH = 10_000  # characters after substitution, which can grow exponentially; by hand


class InvalidValueError(Exception):
    """A value refers to an undefined custom property, or is not a valid colour."""


def substitute_variables(value: str, get_variable: Callable[[str], str | None]) -> str:
    """Replace each `var()` in `value` with the result of `get_variable`, or with its fallback."""

    def replace_token(token: Node) -> str | None:
        if token.type != "function" or token.lower_name != "var":
            return None
        name, comma, fallback = tinycss2.serialize(token.arguments).partition(",")
        if (replacement := get_variable(name.strip())) is not None:
            return replacement
        if not comma:
            raise InvalidValueError(f"{name} is not defined")
        return substitute_variables(fallback.strip(), get_variable)

    if "var(" not in value.lower():
        return value
    result = _rewrite_tokens(tinycss2.parse_component_value_list(value), replace_token)
    if len(result) > MAX_VALUE_LENGTH:
        raise InvalidValueError(f"the value exceeds {MAX_VALUE_LENGTH} characters")
    return result


def resolve_custom_properties(
    declared: Mapping[str, str], inherited: Mapping[str, str]
) -> Mapping[str, str]:
    """Return the computed custom properties of an element. Invalid and cyclic ones are omitted."""
    if not declared:
        return inherited
    computed: dict[str, str | None] = {}

    def get_variable(name: str) -> str | None:
        value = declared.get(name)
        if value is None or value.lower() in ("inherit", "unset"):
            return inherited.get(name)
        if name not in computed:
            computed[name] = None  # the result for a cyclic reference
            if value.lower() != "initial":
                with suppress(InvalidValueError):
                    computed[name] = substitute_variables(value, get_variable)
        return computed[name]

    values = {name: get_variable(name) for name in (*inherited, *declared)}
    return {name: value for name, value in values.items() if value is not None}


@cache
def convert_colours(value: str, current_colour: str) -> str:
    """Replace each colour function in `value` with a hexadecimal sRGB colour.

    `current_colour` is the value of `currentcolor` within a function. `light-dark()` gives its
    first argument. Out-of-gamut channels are clipped, as browsers do on an sRGB display.
    """

    def replace_operand(token: Node) -> str | None:
        if token.type == "ident" and token.lower_value == "currentcolor":
            return current_colour
        if token.type == "function" and token.lower_name == "light-dark":
            light_tokens = takewhile(lambda argument: argument != ",", token.arguments)
            return _rewrite_tokens(light_tokens, replace_operand).strip()
        return None

    def replace_colour(token: Node) -> str | None:
        if token.type == "ident" and token.lower_value == "rebeccapurple":  # new in CSS Color 4
            return _evaluate_colour(token.lower_value)
        if token.type != "function" or token.lower_name == "url":
            return None
        if token.lower_name == "icc-color":  # SVG 1.1: follows an sRGB fallback
            return ""
        return _evaluate_colour(_rewrite_tokens([token], replace_operand))

    return _rewrite_tokens(tinycss2.parse_component_value_list(value), replace_colour).strip()


def _evaluate_colour(expression: str) -> str:
    """Evaluate `calc()`, `color-mix()` and relative colours, and convert the result to sRGB."""
    try:
        rule = lightningcss.process_stylesheet(f"a{{color:{expression}}}", minify=True)
        colour = Color(rule.removeprefix("a{color:").removesuffix("}"))
    except ValueError as error:
        raise InvalidValueError(f"{expression} is not a colour") from error
    return colour.convert("srgb").to_string(hex=True, fit="clip")


def _rewrite_tokens(tokens: Iterable[Node], replace_token: Callable[[Node], str | None]) -> str:
    """Serialize `tokens` recursively, with the result of `replace_token` where it is not None."""
    parts = []
    for token in tokens:
        if (replacement := replace_token(token)) is not None:
            parts.append(replacement)
        elif isinstance(token, FunctionBlock):
            parts.append(f"{token.name}({_rewrite_tokens(token.arguments, replace_token)})")
        elif isinstance(token, ParenthesesBlock):
            parts.append(f"({_rewrite_tokens(token.content, replace_token)})")
        else:
            parts.append(token.serialize())
    return "".join(parts)
