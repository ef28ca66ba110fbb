import argparse

import pytest

from nkd._utils.command import parse_layer_sizes


def test_parse_layer_sizes_returns_integers():
    assert parse_layer_sizes("32, 16") == (32, 16)


@pytest.mark.parametrize("text", ["", "32,0", "-4", "32,x", "1.5"])
def test_parse_layer_sizes_quotes_invalid_value(text):
    with pytest.raises(argparse.ArgumentTypeError, match=f'such as 32,16, not "{text}"'):
        parse_layer_sizes(text)
