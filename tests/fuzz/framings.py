"""Any bytes from a client give requests or refusals, the same however they are cut up."""

import atheris
import msgpack

from fuzz.driver import fuzz

with atheris.instrument_imports(include=["ncai_protocol"]):
    from ncai_protocol.encoding import encoding_of
    from ncai_protocol.errors import RpcError
    from ncai_protocol.framing import BrokenFraming, FrameTooLarge, Framing
    from ncai_protocol.jsonrpc import NO_ID, parse_batch, parse_request

_LIMIT = 200
_PAYLOAD = msgpack.packb({})


def frames_of(framing, stream, step):
    reader, frames = framing.reader(_LIMIT), []
    for start in range(0, len(stream), step):
        reader.feed(stream[start : start + step])
        while True:
            try:
                frame = reader.next_frame()
            except FrameTooLarge:
                frames.append("too large")
                continue
            except BrokenFraming:
                return [*frames, "broken"]
            if frame is None:
                break
            assert len(frame) <= _LIMIT
            frames.append(bytes(frame))
    return frames


def answer(encoding, frame):
    """Whatever id is accepted must be fit to send back."""
    try:
        message = encoding.decode(memoryview(frame))
        requests = parse_batch(message) if type(message) is list else [parse_request(message)]
    except RpcError as error:
        encoding.error(None, msgpack.packb(error.to_wire()))
        return
    for request in requests:
        if request.id is not NO_ID:
            reply = b"".join(encoding.result(request.id, "session.kill", _PAYLOAD))
            assert encoding.decode(memoryview(reply))["id"] == request.id


def check(data):
    """The first byte is the size of the pieces."""
    if len(data) < 2 or not (framing := Framing.detect(data[1])):
        return
    step, stream = data[0] + 1, data[1:]
    frames = frames_of(framing, stream, len(stream))
    assert frames_of(framing, stream, step) == frames
    for frame in frames:
        if isinstance(frame, bytes):
            answer(encoding_of(framing), frame)


def examples():
    request = {"jsonrpc": "2.0", "id": 1, "method": "memory.read", "params": {"size": [1.5, None]}}
    text = b'{"jsonrpc": "2.0", "id": "\\u00e9", "method": "a", "params": {"b": [1e3, true]}}'
    for framing in Framing:
        if framing is Framing.MSGPACK:
            bodies = msgpack.packb(request), msgpack.packb([request, b"\xff"])
        else:
            bodies = text, b"[%s, 1]" % text
        yield b"\3" + b"".join(body.join(framing.wrap(len(body))) for body in bodies)


if __name__ == "__main__":
    fuzz(check, list(examples()))
