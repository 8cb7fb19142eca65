"""A pod's text costs no more than its length warrants. Work is counted in lines of Python."""

import contextlib
import re
import sys

import msgspec
import pytest

from nodeplugin import names
from nodeplugin.admission import rules
from nodeplugin.admission.objects import Pod
from nodeplugin.errors import BadInputError
from nodeplugin.placement import annotations
from nodeplugin.placement.annotations import MAX_VALUE_LENGTH, parse_wishes, unknown_keys
from nodeplugin.placement.threads.names import matcher
from testbed import container, pod

LINES_PER_CHARACTER = 150
WIDE = "Ā-ퟻ"
VALUES = {
    "one set of wide ranges": f"[{WIDE * 340}]",
    "short sets of wide ranges": ",".join(f"{n}[{WIDE * 18}]" for n in range(16)),
    "ASCII ranges": ",".join(f"{n}{'[!-~]' * 12}".replace("!", "#") for n in range(16)),
    "long sets": ",".join(f"{n}[{'#-~' * 18}]" for n in range(16)),
    "open sets": "[" * MAX_VALUE_LENGTH,
    "stars": ",".join(f"{'*a' * 14}{'*' * 30}{n:x}" for n in range(16)),
    "names": ",".join(map(str, range(280))),
    "durations": "1s" * 500,
    "a path": "volume:" + "/a" * 500,
}


def lines_run(work):
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(earlier)
    return count


@pytest.mark.parametrize("value", VALUES.values(), ids=VALUES)
def test_no_value_of_any_key_is_costly_to_read_and_use(value):
    def use(key):
        unknown_keys({key: value})
        with contextlib.suppress(BadInputError):
            wishes = parse_wishes({key: value}, {names.GROUP_LABEL: value}, "app")
            matcher(wishes.pin + wishes.housekeeping)("a" * 15)

    for word in annotations._KEYS:
        matcher.cache_clear()
        re.purge()
        work = lines_run(lambda word=word: use(names.PREFIX + word))
        assert work < LINES_PER_CHARACTER * MAX_VALUE_LENGTH, word


@pytest.mark.parametrize(
    ("value", "words"),
    [("pmd-[а-я]", "use ? for each other character"), ("*" * 129, "up to 128 characters")],  # noqa: RUF001
)
@pytest.mark.parametrize("word", ["pin", "housekeeping"])
def test_a_costly_pattern_is_refused_with_its_fix(word, value, words):
    with pytest.raises(BadInputError, match=re.escape(words)):
        parse_wishes({names.PREFIX + word: value}, {}, "app")


def test_a_name_beyond_ascii_can_still_be_matched():
    patterns = parse_wishes({"nodeplugin.io/pin": "größe-*,[a-z]??-1"}, {}, "app").pin
    assert all(map(matcher(patterns), ["größe-1", "göß-1"]))


@pytest.mark.parametrize("key", ["pin.c{}", "pin.absent{}", "unknown{}", "pool.c{}"])
@pytest.mark.parametrize("value", ["a,b", "a,,b"])
def test_the_rules_grow_no_faster_than_the_pod(key, value):
    def work_for(count):
        many = {names.PREFIX + key.format(n): value for n in range(count)}
        manifest = pod("p", *(container(f"c{n}") for n in range(count)), annotations=many)
        manifest["metadata"]["labels"] = many
        asking = msgspec.convert(manifest, Pod)
        return lines_run(lambda: rules.spec_faults(asking, rules.WebhookSettings()))

    work_for(1)  # the first run imports and compiles
    assert work_for(200) < 4.5 * work_for(50)
