"""The CSS cascade of an SVG document, reduced to the inline styles that resvg supports.

resvg implements neither custom properties nor CSS Color 4 and 5, and ignores at-rules. The result
here is that of a browser with an sRGB screen and a light colour scheme.
"""

import copy
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import cssselect2
import tinycss2
from tinycss2.ast import Node

from monitor.images.css_values import (
    InvalidValueError,
    convert_colours,
    resolve_custom_properties,
    substitute_variables,
)

MAX_INSTANTIATED_ELEMENTS = 200_000  # copies made for <use>, which can nest; set by hand

_SVG_NAMESPACE = "http://www.w3.org/2000/svg"
_HREF_ATTRIBUTES = ("href", "{http://www.w3.org/1999/xlink}href")
# `color` is first, because the others can refer to it.
_COLOUR_PROPERTIES = ("color", "fill", "stroke", "stop-color", "flood-color", "lighting-color")
_MATCHING_MEDIA_PATTERN = re.compile(
    r"only|all|screen|and|\(\s*(prefers-color-scheme\s*:\s*light|color-gamut\s*:\s*srgb|color)\s*\)"
)


class _Declaration(NamedTuple):
    name: str
    value: str
    is_important: bool = False
    is_layered: bool = False  # in an @layer, so any declaration outside one overrides it


class _InheritedValues(NamedTuple):
    variables: Mapping[str, str]
    current_colour: str


def inline_styles(document: str) -> str:
    """Return the SVG `document` with its style sheets, `var()` and colour functions resolved.

    Attributes that refer to other resources are not changed.
    """
    root = ElementTree.fromstring(document)
    matcher, initial_values = cssselect2.Matcher(), dict[str, str]()
    for style in root.iterfind(".//{*}style"):
        if _is_media_matched(style.get("media", "")):
            _add_rules(_parse_block("".join(style.itertext())), matcher, initial_values)
        style.clear()
    declarations = {
        wrapper.etree_element: _collect_declarations(wrapper, matcher)
        for wrapper in cssselect2.ElementWrapper.from_xml_root(root).iter_subtree()
    }
    _StyleResolver(root, declarations).resolve_document(_InheritedValues(initial_values, "black"))
    ElementTree.register_namespace("", _SVG_NAMESPACE)
    return ElementTree.tostring(root, encoding="unicode")


def _parse_block(content: str | Iterable[Node]) -> list[Node]:
    nodes = tinycss2.parse_blocks_contents(content, skip_comments=True, skip_whitespace=True)
    return list(nodes)


def _select_declarations(nodes: Iterable[Node], is_layered: bool = False) -> list[_Declaration]:
    return [
        _Declaration(
            node.name if node.name.startswith("--") else node.lower_name,
            tinycss2.serialize(node.value).strip(),
            node.important,
            is_layered,
        )
        for node in nodes
        if node.type == "declaration"
    ]


def _is_media_matched(query_list: str) -> bool:
    queries = query_list.lower().split(",")
    return any(not _MATCHING_MEDIA_PATTERN.sub("", query).strip() for query in queries)


def _add_rules(
    nodes: list[Node],
    matcher: cssselect2.Matcher,
    initial_values: dict[str, str],
    selector: str = "",
    is_layered: bool = False,
) -> None:
    """Add the style rules in `nodes` to `matcher`, and the @property rules to `initial_values`.

    `selector` is that of the enclosing style rule, if there is one.
    """
    if selector:
        declarations = _select_declarations(nodes, is_layered)
        with suppress(cssselect2.SelectorError):  # CSS ignores a rule with an invalid selector
            for compiled_selector in cssselect2.compile_selector_list(selector):
                if compiled_selector.pseudo_element is None:
                    matcher.add_selector(compiled_selector, declarations)
    for node in nodes:
        if node.type not in ("qualified-rule", "at-rule") or node.content is None:
            continue
        prelude, children = tinycss2.serialize(node.prelude).strip(), _parse_block(node.content)
        if node.type == "qualified-rule":
            if selector:
                prelude = ",".join(
                    (part if "&" in part else f"& {part}").replace("&", f":is({selector})")
                    for part in prelude.split(",")
                )
            _add_rules(children, matcher, initial_values, prelude, is_layered)
        elif (keyword := node.lower_at_keyword) == "property":
            for declaration in _select_declarations(children):
                if declaration.name == "initial-value":
                    initial_values[prelude] = declaration.value
        elif (
            keyword == "layer"
            or (keyword == "media" and _is_media_matched(prelude))
            or (keyword == "supports" and not prelude.lower().startswith("not"))
        ):
            _add_rules(
                children, matcher, initial_values, selector, is_layered or keyword == "layer"
            )


def _collect_declarations(
    wrapper: cssselect2.ElementWrapper, matcher: cssselect2.Matcher
) -> list[_Declaration]:
    """Return the declarations that apply to an element, by ascending precedence."""
    element = wrapper.etree_element
    declarations = [declaration for *_, rule in matcher.match(wrapper) for declaration in rule]
    if style := element.get("style"):
        declarations += _select_declarations(_parse_block(style))
    declarations.sort(key=lambda item: (item.is_important, item.is_layered == item.is_important))
    colour_attributes = [
        _Declaration(name, element.attrib.pop(name))
        for name in _COLOUR_PROPERTIES
        if name in element.attrib
    ]
    return colour_attributes + declarations


class _StyleResolver:
    """Writes each element's computed `declarations` to its attributes."""

    def __init__(self, root: Element, declarations: dict[Element, list[_Declaration]]) -> None:
        self._root, self._declarations = root, declarations
        # The content of a <use> inherits from the <use>, so it is resolved from unmodified copies.
        self._templates_by_id: dict[str, Element] = {}
        if root.find(".//{*}use") is not None:
            for template in self._copy_subtree(root).iter():
                self._templates_by_id.setdefault(template.get("id", ""), template)
        self._instances = Element(f"{{{_SVG_NAMESPACE}}}defs")
        self._instance_element_count = 0

    def resolve_document(self, initial_values: _InheritedValues) -> None:
        self._resolve_subtree(self._root, initial_values, ())
        self._root.append(self._instances)

    def _resolve_subtree(
        self, element: Element, inherited: _InheritedValues, open_ids: tuple[str, ...]
    ) -> None:
        """Resolve `element` and its descendants, within the <use> targets `open_ids`."""
        values = _apply_declarations(element, self._declarations[element], inherited)
        for child in element:
            self._resolve_subtree(child, values, open_ids)
        if values.variables and element.tag.rpartition("}")[2] == "use":
            self._instantiate_target(element, values, open_ids)

    def _instantiate_target(
        self, use: Element, values: _InheritedValues, open_ids: tuple[str, ...]
    ) -> None:
        """Point `use` at a copy of its target that is resolved with `values`."""
        attribute = next((name for name in _HREF_ATTRIBUTES if name in use.attrib), "href")
        target_id = use.get(attribute, "").removeprefix("#")
        if not target_id or target_id not in self._templates_by_id or target_id in open_ids:
            return
        instance = self._copy_subtree(self._templates_by_id[target_id])
        for element in instance.iter():
            element.attrib.pop("id", None)
            self._instance_element_count += 1
        if self._instance_element_count > MAX_INSTANTIATED_ELEMENTS:
            raise ValueError(f"<use> exceeds the limit of {MAX_INSTANTIATED_ELEMENTS:,} elements")
        instance_id = f"use-instance-{len(self._instances)}"
        instance.set("id", instance_id)
        use.set(attribute, f"#{instance_id}")
        self._instances.append(instance)
        self._resolve_subtree(instance, values, (*open_ids, target_id))

    def _copy_subtree(self, element: Element) -> Element:
        duplicate = copy.deepcopy(element)
        for original, copied in zip(element.iter(), duplicate.iter(), strict=True):
            self._declarations[copied] = self._declarations[original]
        return duplicate


def _apply_declarations(
    element: Element, declarations: list[_Declaration], inherited: _InheritedValues
) -> _InheritedValues:
    """Write the computed values to `element`, and return those that its children inherit."""
    custom_properties = {name: value for name, value, *_ in declarations if name.startswith("--")}
    variables = resolve_custom_properties(custom_properties, inherited.variables)
    current_colour = inherited.current_colour
    for name, value in element.items():
        if name.rpartition("}")[2] not in ("href", "style"):
            try:
                element.set(name, substitute_variables(value, variables.get))
            except InvalidValueError:
                del element.attrib[name]
    for name in _COLOUR_PROPERTIES:
        values = [declaration.value for declaration in declarations if declaration.name == name]
        if colour := _compute_colour(values, variables, current_colour):
            element.set(name, colour)
            if name == "color" and colour.lower() not in ("inherit", "currentcolor"):
                current_colour = colour
    element.set("style", ";".join(_compute_other_properties(declarations, variables)))
    return _InheritedValues(variables, current_colour)


def _compute_colour(
    values: list[str], variables: Mapping[str, str], current_colour: str
) -> str | None:
    """Convert the last valid of a colour property's `values`. Return None if it is unset."""
    for value in reversed(values):
        try:
            return convert_colours(substitute_variables(value, variables.get), current_colour)
        except InvalidValueError:
            if "var(" in value.lower():  # "invalid at computed-value time" has no fallback
                break
    return None


def _compute_other_properties(
    declarations: list[_Declaration], variables: Mapping[str, str]
) -> Iterator[str]:
    """Yield `name:value` for each of the `declarations` of a standard, non-colour property."""
    for name, value, *_ in declarations:
        if not name.startswith("-") and name not in _COLOUR_PROPERTIES:
            with suppress(InvalidValueError):
                yield f"{name}:{substitute_variables(value, variables.get)}"
