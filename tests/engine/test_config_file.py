"""An error in `config.json` or a recipe names its line and its key."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from icdt import InputError
from icdt.checkpoint import find_checkpoint, read_config
from icdt.config_file import create_key_error
from icdt.training.recipe import TrainingRecipe

CONFIG_TEXT = (find_checkpoint("mural") / "config.json").read_text()
RECIPE_TEXT = """# steps = 5, and a comment about the width
extends = "mural"
start = "width"
steps = 8
schedule.clip = 1

[architecture]
conv_channels = [
    4,
]
"width" = 32
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"truncation"', '"truncaton"', "key 'truncaton': there is no such key"),
        ('"format_version"', '"format-version"', "key 'format-version': there is no such key"),
        ('"network"', '"netwrk"', "key 'netwrk': there is no such key"),
        ('"heads"', '"head"', "key 'architecture.head': there is no such key"),
        ('"clip"', '"heads"', "key 'schedule.heads': there is no such key"),
        ('"vae"', '"timesteps"', "key 'timesteps': there is no such key"),
        ('"UViT"', '"Uvit"', "key 'network': expected one of ICDT, UViT"),
        ('"format_version": 2', '"format_version": "2"', "key 'format_version': expected an int"),
        ('"vae": ""', '"vae": "",', r"column \d+: syntax error .*trailing comma"),
        ("null", "None", r"column \d+: syntax error"),
    ],
)
def test_config_error_names_the_line(tmp_path, old, new, message):
    (tmp_path / "config.json").write_text(CONFIG_TEXT.replace(old, new), newline="\r\n")
    line_number = CONFIG_TEXT.partition(old)[0].count("\n") + 1
    with pytest.raises(InputError, match=f"config.json, line {line_number}, {message}"):
        read_config(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [("[]", "JSON object"), ('{"model_type": "bert"}', "not an icdt"), ("", "line 1, column 1")],
)
def test_unrelated_config_is_rejected(tmp_path, text, message):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_config(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("steps = 8", "step = 8", "line 4, key 'step': there is no such key"),
        ("steps = 8", "steps = 0", "line 4, key 'steps': input should be greater than 0"),
        ("clip", "clips", "line 5, key 'schedule.clips'"),
        ("= 32", '= "wide"', "line 11, key 'architecture.width'"),
        ("4,", '"x",', "line 8, key 'architecture.conv_channels.0'"),
        ("[architecture]", "[architectur]", "line 7, key 'architectur'"),
        ('"mural"', '"wall"', "line 2, key 'extends'"),
        ("steps = 8", "steps: 8", "line 4, column 6: syntax error"),
        ("steps = 8", "steps = 8 # café", "line 4: the text is not UTF-8"),
        ('extends = "mural"', "", "key 'task': field required"),
    ],
)
def test_recipe_error_names_the_line(tmp_path, old, new, message):
    path = tmp_path / "site.toml"
    path.write_text(RECIPE_TEXT.replace(old, new), encoding="cp1252")
    with pytest.raises(InputError, match=f"site.toml, {message}"):
        TrainingRecipe.from_name(str(path))


KEYS = st.text("ab", min_size=1, max_size=2)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.dictionaries(KEYS, st.dictionaries(KEYS, KEYS, min_size=1), min_size=1))
def test_each_key_is_located_among_equal_names(tmp_path_factory, tables):
    path = tmp_path_factory.mktemp("keys") / "config.json"
    path.write_text(json.dumps(tables, indent=2))
    line_number = 2
    for name, table in tables.items():
        for key_path in [[name], *([name, key] for key in table)]:
            assert f"line {line_number}," in str(create_key_error(path, key_path, "invalid"))
            line_number += 1
        line_number += 1  # the closing brace
