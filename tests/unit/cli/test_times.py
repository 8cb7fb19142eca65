"""Every flag that takes a time reads it in the same way."""

import pytest

from nodeplugin.cli.plain_options import seconds

FLAGS = [("setup", "--timeout"), ("apply", "--grace"), ("top", "--interval")]


@pytest.mark.parametrize(
    ("text", "want"),
    [("5", 5), ("0.5", 0.5), ("500ms", 0.5), ("1m30", 90), ("1h30m", 5400), ("1h1m5", 3665)],
)
def test_a_time_is_read_in_seconds(text, want):
    assert seconds(text) == want


@pytest.mark.parametrize(("command", "flag"), FLAGS)
@pytest.mark.parametrize("text", ["1h30", "1s500", "5ms3", "1:30", "1,5", "1d", "1.2.3", ""])
def test_an_ambiguous_time_is_refused_as_it_was_typed(cli, command, flag, text):
    code, _, err = cli(command, f"{flag}={text}", "--help")
    assert (code, f'"{text}" must be a time with a unit after each number' in err) == (2, True)
