from pathlib import Path

import pytest

from monitor.config import ConfigSection
from monitor.config_file import ConfigPath, load_config
from monitor.errors import UsageError


class ItemConfig(ConfigSection):
    name: str
    brands: tuple[str, ...] = ()
    weight: float = 1.0
    enabled: bool = True


class ExampleConfig(ConfigSection):
    directory: ConfigPath | None = None
    items: tuple[ItemConfig, ...] = ()


@pytest.fixture
def load_yaml(tmp_path):
    def write_and_load(content, **options):
        path = tmp_path / "c.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path, ExampleConfig, **options)

    return write_and_load


AMBIGUOUS_SCALARS_YAML = (
    "items:\n  - name: Škoda\n    brands: [NO, 3M, 007, 1e3, 12:30, null]\n    weight: 2\n"
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_scalars_remain_strings_with_any_encoding_and_newline(load_yaml, encoding, newline):
    [item] = load_yaml(AMBIGUOUS_SCALARS_YAML.replace("\n", newline).encode(encoding)).items
    assert item == ItemConfig(
        name="Škoda", brands=("NO", "3M", "007", "1e3", "12:30", "null"), weight=2
    )


def test_relative_path_resolves_against_config_directory(load_yaml, tmp_path):
    assert load_yaml("directory: logos/").directory == tmp_path / "logos"
    assert load_yaml("directory: /srv/logos").directory == Path("/srv/logos")


def test_empty_file_or_section_gives_defaults(load_yaml):
    assert load_yaml("# nothing\n") == load_yaml("items:\n#  - name: a\n") == ExampleConfig()


def test_environment_variable_is_substituted_without_yaml_parsing(load_yaml, monkeypatch):
    monkeypatch.setenv("SECRET", "a: [b]\n${c} #d")
    [item] = load_yaml("items:\n- name: x${SECRET}$${y}$z\n  weight: ${UNSET_WEIGHT:-3}").items
    assert (item.name, item.weight) == ("xa: [b]\n${c} #d${y}$z", 3)


def test_skipped_key_may_reference_unset_variable(load_yaml):
    assert load_yaml("token: ${UNSET_TOKEN}", skip=["token"]) == ExampleConfig()


def test_merge_key_copies_aliased_mapping_and_explicit_keys_override(load_yaml):
    items = load_yaml("items:\n- &a {name: a, weight: 4, enabled: no}\n- {<<: *a, name: b}").items
    assert items[1] == ItemConfig(name="b", weight=4, enabled=False)


EXPONENTIAL_ALIASES_YAML = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (
            "items:\n- name: a\n- nmae: b\n",
            "line 3: items[1].nmae: unknown key; did you mean name?",
        ),
        ("colour: red", "line 1: colour: unknown key; valid keys are directory, items"),
        ("items:\n- weight: 1\n", "line 2: items[0].name: required key is missing"),
        ("items:\n- name: a\n  weight: 0,5", "line 3: items[0].weight: expected a number"),
        ("items:\n- name: a\n  brands: acme", "line 3: items[0].brands: expected a list"),
        ("directory: a\ndirectory: b", "line 2: directory: duplicate key"),
        (
            "directory: ${UNSET_DIRECTORY}",
            "line 1: directory: the environment variable UNSET_DIRECTORY",
        ),
        ("directory: ${oops", "write a variable as ${NAME}"),
        ("items:\n\t- name: a", "indent with spaces"),
        ('directory: "C:\\logos"', "single quotes"),
        ("- a", "expected lines of the form"),
        ("directory: Škoda".encode("cp1252"), "save it as UTF-8"),
        pytest.param("#" * 2_000_000, "larger than the limit", id="large"),
        pytest.param("a: " + "[" * 100_000, "nested more than", id="deep"),
        pytest.param(EXPONENTIAL_ALIASES_YAML, "with aliases expanded", id="aliases"),
        ("a: &a [*a]", "with aliases expanded"),
        ("a: &a {<<: *a}", "with aliases expanded"),
    ],
)
def test_invalid_config_gives_one_line_error_with_location_and_fix(
    load_yaml, content, expected_message
):
    with pytest.raises(UsageError) as error:
        load_yaml(content)
    assert expected_message in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "content", ["items: hunter2", "directory: a: hunter2", "directory: 'hunter2"]
)
def test_error_message_omits_config_value(load_yaml, content):
    with pytest.raises(UsageError) as error:
        load_yaml(content)
    assert "hunter2" not in str(error.value)
    assert error.value.__cause__ is None
