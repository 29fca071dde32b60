import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncai_protocol.framing import BOM, BrokenFraming, FrameTooLarge, Framing

every_framing = pytest.mark.parametrize("framing", Framing)
bodies = st.binary(max_size=60).map(lambda raw: b"{" + raw.replace(b"\n", b""))


def framed(framing, body):
    before, after = framing.wrap(len(body))
    return before + body + after


def pull(reader):
    frames = []
    while True:
        try:
            frame = reader.next_frame()
        except FrameTooLarge:
            frames.append("too large")
            continue
        if frame is None:
            return frames
        frames.append(bytes(frame))


def read(reader, stream, step):
    frames, rest = [], memoryview(stream)
    while rest:
        space = reader.space()
        count = min(step, len(space), len(rest))
        assert count
        space[:count] = rest[:count]
        reader.received(count)
        rest = rest[count:]
        frames += pull(reader)
    return frames


@every_framing
@given(st.lists(bodies), st.integers(1, 100), st.integers(1, 70))
def test_frames_and_refusals_do_not_depend_on_how_bytes_arrive(framing, messages, step, limit):
    stream = b"".join(framed(framing, body) for body in messages)
    expected = [body if len(body) <= limit else "too large" for body in messages]
    assert read(framing.reader(limit), stream, step) == expected


@every_framing
@pytest.mark.parametrize("step", [4093, 1 << 30])
def test_large_and_small_frames_alternate(framing, step):
    sizes = [5, 65_532, 65_536, 1, 3 << 20, 3 << 20, 2, 70_000, 9]
    messages = [bytes([97 + index]) * size for index, size in enumerate(sizes)]
    stream = b"".join(framed(framing, body) for body in messages)
    assert read(framing.reader(), stream, step) == messages


@every_framing
def test_an_oversized_frame_is_skipped_without_being_stored(framing):
    reader = framing.reader(100)
    stream = framed(framing, b"x" * (4 << 20))
    assert read(reader, stream[:-1], 50_000) == ["too large"]
    assert len(reader.space().obj) <= 64 << 10
    assert read(reader, stream[-1:] + framed(framing, b"{}"), 100) == [b"{}"]


@every_framing
def test_the_buffer_of_a_large_frame_is_given_back(framing):
    reader = framing.reader()
    read(reader, framed(framing, b"x" * (1 << 20)), 1 << 30)
    read(reader, framed(framing, b"{}"), 100)
    assert len(reader.space().obj) <= 64 << 10


@every_framing
@given(st.binary(max_size=300), st.integers(1, 50))
def test_noise_yields_only_frames_within_the_limit(framing, noise, step):
    with contextlib.suppress(BrokenFraming):
        assert all(len(frame) <= 20 for frame in read(framing.reader(20), noise, step))


def test_the_first_byte_selects_the_framing():
    chosen = {byte: framing for byte in range(256) if (framing := Framing.detect(byte))}
    assert chosen == (
        dict.fromkeys(b"\0\1\2", Framing.MSGPACK)
        | dict.fromkeys(b"Cc", Framing.HEADERS)
        | dict.fromkeys(b"{[ \t\r\n\xef", Framing.LINES)
    )


def test_lines_may_have_a_bom_crlf_blanks_and_no_last_newline():
    reader = Framing.LINES.reader()
    assert read(reader, BOM + b"{}\r\n\r\n  \n[1]", 1) == [b"{}\r"]
    reader.finish()
    assert pull(reader) == [b"[1]"]


def test_headers_are_read_as_lsp_libraries_write_them():
    stream = (
        b"Content-Type: application/vscode-jsonrpc; charset=utf-8\r\nCONTENT-LENGTH:2\r\n\r\n{}"
        b"\r\ncontent-length: 3 \n\n[1]"
    )
    assert read(Framing.HEADERS.reader(), stream, 3) == [b"{}", b"[1]"]


@pytest.mark.parametrize(
    ("framing", "stream"),
    [
        (Framing.MSGPACK, b"\xff\xff\xff\xff"),
        (Framing.HEADERS, b"CONNECT localhost:80 HTTP/1.1\r\n"),
        (Framing.HEADERS, b"Content-Type: text/plain\r\n\r\n"),
        (Framing.HEADERS, b"Content-Length: -1\r\n\r\n"),
        (Framing.HEADERS, b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n"),
        (Framing.HEADERS, b"C" * 2000),
        (Framing.LINES, b"\r\nPOST / HTTP/1.1\r\n"),
    ],
)
def test_a_stream_that_cannot_be_followed_is_broken(framing, stream):
    with pytest.raises(BrokenFraming):
        read(framing.reader(), stream, 7)
