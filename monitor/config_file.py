"""Load a YAML file into a Pydantic model, with errors that name the key and the line number.

Every scalar is passed to the model as a string and converted by the field's type. YAML's implicit
typing would convert a brand named NO to false, and one named 007 to 7.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, get_args

import yaml
from pydantic import AfterValidator, BaseModel, ValidationError, ValidationInfo
from pydantic_core import ErrorDetails

from monitor.errors import UsageError
from monitor.suggestions import format_suggestion

# Input limits that bound parsing time and memory; set by hand.
MAX_FILE_BYTES = 1 << 20
MAX_NESTING_DEPTH = 20
MAX_VALUE_COUNT = 100_000  # counted after alias expansion

type KeyPath = tuple[str | int, ...]
"""The mapping keys and list indices that lead from the document root to a value."""

# Matches the escape `$${`, `${NAME}`, `${NAME:-default}`, or a malformed `${`.
_VARIABLE_PATTERN = re.compile(r"\$\$\{|\$\{(?:(?P<name>\w+)(?::-(?P<default>[^}]*))?\})?")
# Maps a substring of a PyYAML error message to the usual fix.
_SYNTAX_HINTS = {
    "'\\t'": "indent with spaces, not tabs",
    "escape": "write a Windows path in single quotes",
    "mapping values": "check the indentation, and quote a value that contains ': '",
    "expected ','": "close the bracket, and quote any ${VARIABLE} inside brackets",
    "block end": "check the indentation",
}


def resolve_config_path(path: Path, info: ValidationInfo) -> Path:
    """Expand `~` in `path`, and resolve it relative to the configuration file's directory."""
    config_directory: Path = (info.context or {}).get("config_directory", Path())
    return config_directory / path.expanduser()


def _require_file(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"file not found: {path}")
    return path


ConfigPath = Annotated[Path, AfterValidator(resolve_config_path)]
"""A path field; a relative value is resolved against the configuration file's directory."""
ConfigFile = Annotated[ConfigPath, AfterValidator(_require_file)]
"""A `ConfigPath` that must be an existing file."""


def load_config[Model: BaseModel](
    path: Path,
    model: type[Model],
    *,
    skip: Collection[str] = (),
    overrides: Mapping[str, object] | None = None,
) -> Model:
    """Parse the YAML file at `path` and validate it as `model`; raise UsageError if it is invalid.

    Top-level keys in `skip` are ignored, so their environment variables need not be set.
    Top-level keys in `overrides` replace the file's values.
    """
    document = _YamlDocument(path)
    values = {**document.read_values(skip), **(overrides or {})}
    try:
        return model.model_validate(values, context={"config_directory": path.absolute().parent})
    except ValidationError as error:
        # A misspelt key gives both an unknown-key and a missing-key error. Report the former.
        details = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        message = _format_validation_error(details, model, skip)
        # Not chained: Pydantic's own message quotes the values, which may be secrets.
        raise document.create_error(details["loc"], message) from None


def create_config_error(path: Path, key: KeyPath, message: str) -> UsageError:
    """Create an error with the file name and line of `key`, for checks made after loading."""
    document = _YamlDocument(path)
    with suppress(UsageError):  # if the file has become invalid, omit the line number
        document.read_values(skip=())
    return document.create_error(key, message)


class _DepthLimitedLoader(yaml.BaseLoader):
    """Rejects deep nesting before it overflows the stack of PyYAML's recursive composer."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_NESTING_DEPTH:
            problem = f"nested more than {MAX_NESTING_DEPTH} levels deep"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class _YamlDocument:
    """Converts a YAML file to dicts, lists and strings, and records each value's line number."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._line_numbers: dict[KeyPath, int] = {}
        self._value_count = 0

    def read_values(self, skip: Collection[str]) -> dict[str, Any]:
        """Return the top-level mapping without the keys in `skip`."""
        root = self._parse_file()
        if root is None:
            return {}
        if not isinstance(root, yaml.MappingNode):
            raise self.create_error((), "expected lines of the form 'key: value'")
        return self._convert_mapping(root, (), skip)

    def create_error(self, key: KeyPath, message: str) -> UsageError:
        """Create an error at the line of `key`, or of its closest ancestor that is in the file."""
        prefixes = (key[:length] for length in range(len(key), 0, -1))
        ancestor = next((prefix for prefix in prefixes if prefix in self._line_numbers), None)
        location = str(self._path)
        if ancestor:
            location += f", line {self._line_numbers[ancestor]}"
        key_text = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)
        return UsageError(": ".join(filter(None, [location, key_text.removeprefix("."), message])))

    def _parse_file(self) -> yaml.Node | None:
        try:
            with self._path.open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
            if len(content) > MAX_FILE_BYTES:
                raise self.create_error((), f"larger than the limit of {MAX_FILE_BYTES >> 20} MB")
            root: yaml.Node | None = yaml.compose(content, _DepthLimitedLoader)
        except OSError as error:
            raise self.create_error((), str(error.strerror)) from None
        except yaml.MarkedYAMLError as error:
            # PyYAML's full message quotes the source line, which may contain a password.
            message = ", ".join(filter(None, [error.context, error.problem]))
            hints = (f"; {hint}" for fragment, hint in _SYNTAX_HINTS.items() if fragment in message)
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise UsageError(f"{self._path}, line {line}: {message}{next(hints, '')}") from None
        except yaml.YAMLError:
            raise self.create_error((), "invalid text encoding; save it as UTF-8") from None
        return root

    def _convert_node(self, node: yaml.Node, key: KeyPath, depth: int) -> Any:
        self._value_count += 1
        if self._value_count > MAX_VALUE_COUNT or depth > MAX_NESTING_DEPTH:
            limits = f"{MAX_VALUE_COUNT:,} values or {MAX_NESTING_DEPTH} levels"
            raise self.create_error(key[:1], f"more than {limits}, with aliases expanded")
        self._line_numbers.setdefault(key, node.start_mark.line + 1)
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, key, depth=depth)
        if isinstance(node, yaml.SequenceNode):
            return [
                self._convert_node(item, (*key, index), depth + 1)
                for index, item in enumerate(node.value)
            ]
        return _VARIABLE_PATTERN.sub(lambda match: self._expand_variable(match, key), node.value)

    def _convert_mapping(
        self, node: yaml.MappingNode, key: KeyPath, skip: Collection[str] = (), depth: int = 0
    ) -> dict[str, Any]:
        """Convert a mapping. Explicit keys override merged (`<<`) ones; null values are omitted."""
        merged: dict[str, Any] = {}
        explicit: dict[str, Any] = {}
        for name_node, value_node in node.value:
            if not isinstance(name_node, yaml.ScalarNode):
                raise self.create_error(key, "a key must be a string, not a list or mapping")
            name = name_node.value
            self._line_numbers[(*key, name)] = name_node.start_mark.line + 1
            if name in explicit:
                raise self.create_error((*key, name), "duplicate key")
            if name == "<<" and isinstance(value_node, yaml.MappingNode):
                merged |= self._convert_node(value_node, key, depth + 1)
            elif name not in skip and not _is_null(value_node):
                explicit[name] = self._convert_node(value_node, (*key, name), depth + 1)
        return merged | explicit

    def _expand_variable(self, match: re.Match[str], key: KeyPath) -> str:
        name = match["name"]
        if match[0] == "$${":
            return "${"
        if name is None:
            raise self.create_error(key, "write a variable as ${NAME}, or $${ for a literal ${")
        value: str | None = os.environ.get(name) or match["default"]
        if value is None:
            raise self.create_error(key, f"the environment variable {name} is empty or not set")
        return value


def _is_null(node: yaml.Node) -> bool:
    """Return whether `node` is an unquoted null, as when a whole section is commented out."""
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in ("", "~", "null")


def _format_validation_error(
    details: ErrorDetails, model: type[BaseModel], skip: Collection[str]
) -> str:
    """Describe a Pydantic error in YAML terms, without the value, which may be a secret."""
    match details["type"]:
        case "extra_forbidden":
            *parent, name = details["loc"]
            valid_keys = [*_get_section_fields(model, tuple(parent)), *(() if parent else skip)]
            fallback = f"valid keys are {', '.join(valid_keys)}"
            return f"unknown key{format_suggestion(str(name), valid_keys, fallback=fallback)}"
        case "missing":
            return "required key is missing"
        case "tuple_type" | "list_type" | "frozen_set_type":
            return "expected a list: write [a, b], or start each item's line with '- '"
        case "model_type" | "dict_type":
            return "expected indented lines of the form 'key: value'"
        case "int_parsing":
            return "expected an integer, with no unit or comma"
        case "float_parsing":
            return "expected a number such as 0.5, with no unit or comma"
    return details["msg"].removeprefix("Value error, ").removeprefix("Input ")


def _get_section_fields(model: type[BaseModel], section_key: KeyPath) -> Mapping[str, Any]:
    """Return the fields of the model nested in `model` at `section_key`."""
    for part in section_key:
        if isinstance(part, str) and part in model.model_fields:
            model = next(_find_models(model.model_fields[part].annotation), model)
    return model.model_fields


def _find_models(annotation: Any) -> Iterator[type[BaseModel]]:
    """Yield the Pydantic models in a type annotation, including those in unions and containers."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _find_models(argument)
