"""The framing of NRI's packets on the wire."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeplugin.nri import wire

PACKETS = st.builds(
    wire.Packet,
    st.sampled_from([1, 2]),
    st.integers(1, 2**32 - 1),
    st.sampled_from([1, 2]),
    st.binary(max_size=30) | st.integers(4080, 9000).map(bytes),
)


def test_a_packet_is_framed_as_the_protocol_says():
    want = "00000002 0000000c  00000002 00000003 01 00 6869"
    assert wire.encode(wire.Packet(2, 3, wire.REQUEST, b"hi")) == bytes.fromhex(want)


@given(st.lists(PACKETS, max_size=5), st.integers(1, 5000))
def test_packets_survive_any_cut_of_the_stream(packets, size):
    data, decoder = b"".join(map(wire.encode, packets)), wire.Decoder()
    chunks = (data[at : at + size] for at in range(0, len(data), size))
    assert [packet for chunk in chunks for packet in decoder.feed(chunk)] == packets


def test_frames_are_full_and_at_most_4096_bytes():
    data, sizes = wire.encode(wire.Packet(1, 1, 2, bytes(10_000))), []
    while data:
        sizes.append(int.from_bytes(data[4:8]))
        data = data[8 + sizes[-1] :]
    assert sizes == [4096, 4096, 1818]


def test_channels_interleave_and_unknown_ones_are_dropped():
    long, short = wire.Packet(1, 1, 1, bytes(5000)), wire.Packet(2, 1, 2, b"x")
    data, stray = wire.encode(long), struct.pack(">II", 7, 3) + b"abc"
    mixed = data[:4104] + stray + wire.encode(short) + data[4104:]
    assert wire.Decoder().feed(mixed) == [short, long]


@pytest.mark.parametrize(
    "header", [struct.pack(">II", 1, 2**31), struct.pack(">IIIIBB", 1, 10, 2**31, 1, 1, 0)]
)
def test_an_oversized_length_is_refused_before_it_is_buffered(header):
    with pytest.raises(wire.WireError, match="limit"):
        wire.Decoder().feed(header)
