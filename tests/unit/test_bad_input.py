"""Runs the fuzz targets briefly with a fixed seed, and checks each parser's limit."""

import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeplugin.cpuset import CpuSet
from nodeplugin.errors import BadInputError
from nodeplugin.nri import plugin, wire
from nodeplugin.placement.annotations import parse_wishes
from nodeplugin.store.state_dir import StateDir
from nodeplugin.store.versioned import UnreadableFileError
from nodeplugin.stubs import nri_pb2 as nri
from tests.fuzz import targets

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "..", "2-3", "1e999", "\x1b"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)


@pytest.mark.parametrize("target", targets.SEEDS, ids=lambda target: target.__name__)
@given(data=st.data())
def test_damaged_bytes_get_the_parsers_own_error(target, data):
    sample = bytearray(data.draw(st.sampled_from(targets.SEEDS[target])))
    for _ in range(data.draw(st.integers(0, 3))):
        at = data.draw(st.integers(0, len(sample)))
        sample[at : at + data.draw(st.integers(0, 4))] = data.draw(st.binary(max_size=4))
    target(bytes(sample))


def places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("target", [targets.state, targets.admission], ids=["state", "admission"])
@given(data=st.data())
def test_json_of_the_wrong_shape_does_too(target, data):
    document = json.loads(targets.SEEDS[target][-1])
    spots = list(places(document))
    parent, key = spots[data.draw(st.integers(0, len(spots) - 1))]
    parent[key] = data.draw(JSON)
    target(json.dumps(document).encode())


def test_long_text_is_refused():
    with pytest.raises(BadInputError, match="over 65536 characters"):
        CpuSet.parse("0," * 40_000)
    with pytest.raises(BadInputError, match="up to 1024 characters"):
        parse_wishes({"nodeplugin.io/pool": "a," * 600}, {}, "app")


def test_a_huge_state_file_is_set_aside_without_being_read_whole(tmp_path):
    with (tmp_path / "history.json").open("wb") as file:
        file.truncate(2**30)
    tracemalloc.start()
    with pytest.raises(UnreadableFileError, match="over 8 MiB"):
        StateDir(tmp_path).load_history()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 * 2**20


def test_a_synchronize_without_end_is_cut_off(monkeypatch):
    monkeypatch.setattr(plugin, "MAX_SYNCHRONIZE_BYTES", 1000)
    part = nri.SynchronizeRequest(containers=[{"id": "c" * 600}], more=True).SerializeToString()
    service = plugin.Plugin(handler=None, on_synchronized=None)
    assert service.call("Synchronize", part).more
    with pytest.raises(wire.WireError, match="over 1000 bytes"):
        service.call("Synchronize", part)
