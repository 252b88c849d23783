"""Test the config loader on arbitrary values."""

import yaml
from corruption import TEXT, create_directory
from hypothesis import given
from hypothesis import strategies as st
from workflows import SMALL_STUDY

from capmake.config.loader import read_config, read_yaml
from capmake.errors import CapmakeError

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda children: st.lists(children, max_size=3) | st.dictionaries(TEXT, children, max_size=3),
    max_leaves=8,
)


@given(VALUES)
def test_read_yaml_matches_pyyaml(tmp_path_factory, value):
    path = create_directory(tmp_path_factory) / "config.yaml"
    path.write_text(yaml.safe_dump({"anchor": value, "alias": value}))
    assert read_yaml(path) == yaml.safe_load(path.read_text())


@given(st.data(), VALUES)
def test_any_value_at_any_key_is_accepted_or_refused_with_path(tmp_path_factory, data, value):
    config = yaml.safe_load(SMALL_STUDY)
    section = config
    key = data.draw(st.sampled_from(list(section)))
    while isinstance(section[key], dict) and data.draw(st.booleans()):
        section = section[key]
        key = data.draw(st.sampled_from(list(section)))
    section[key] = value
    path = create_directory(tmp_path_factory) / "config.yaml"
    path.write_text(yaml.safe_dump(config))
    try:
        _, plan = read_config(path)
        assert plan.runs
    except CapmakeError as error:
        assert str(path) in str(error)
