"""One session's events on their way to one client, in bounded memory.

An event is *vital* if it suspends, starts a session or ends one. Those are never dropped.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgpack

from ncai_protocol.framing import Buffer
from ncai_server.service.output import Output
from ncai_server.service.runs import Run

HIGH_WATER = 4 << 20
"""A client for which more than this is waiting has fallen behind."""

_OVERHEAD = 160
"""What it costs to hold an event, beyond its bytes."""

_SLACK = 16 << 20
"""What may follow for a client that slows its target: more than a tracer's socket and a console
hold, so only events that no thread waits on can use it up."""

_RUN_SLACK = 64 << 20
"""The same for runs. A probes' ring is emptied at once, and grows manifold as it becomes events."""

_VITAL_SLACK = 8 << 20

_KEPT_BYTES = 24 << 20
"""More than can be on the way to a client: its outbox, and the buffers of two kernels."""
_KEPT_VITAL_BYTES = 16 << 20


class _Item(NamedTuple):
    seq: int
    payload: bytes
    vital: bool
    bundled: bool
    run: Run | None = None
    """If it is many events, of which `seq` is the last one's."""


class _Ring:
    def __init__(self, room: int) -> None:
        self.items: deque[_Item] = deque()
        self.forgotten = 0
        self.forgotten_until = 0
        self._room = room

    def add(self, item: _Item) -> None:
        self.items.append(item)
        self._room -= len(item.payload) + _OVERHEAD
        while self._room < 0:
            oldest = self.items.popleft()
            self._room += len(oldest.payload) + _OVERHEAD
            self.forgotten += oldest.run.total if oldest.run else 1
            self.forgotten_until = oldest.seq


class Feed:
    def __init__(self, session: int, output: Output, on_change: Callable[[], None]) -> None:
        """`on_change` is called when `slowing` or `overrun` may have changed."""
        self.output = output
        self.may_slow = False
        self.keeps = False
        """Whether to remember what is sent, since the link may turn out to have been dead."""
        self.held: list[_Item] | None = None
        """What has come since the link was lost, until the client says where it left off."""
        self.congested = False
        self._session = session
        self._on_change = on_change
        self._link_behind = False
        self._held_bytes = 0
        self._surplus = self._vital_surplus = self._run_surplus = 0
        self._dropped = self._dropped_until = 0
        self._sent, self._sent_vital = _Ring(_KEPT_BYTES), _Ring(_KEPT_VITAL_BYTES)

    @property
    def slowing(self) -> bool:
        return self.congested and self.may_slow

    @property
    def overrun(self) -> bool:
        """Vital events keep coming, as when another client steps, and this one takes none."""
        return self._vital_surplus > _VITAL_SLACK

    def offer(self, seq: int, payload: Buffer, vital: bool, bundled: bool) -> None:
        if self.congested:
            if vital:
                self._vital_surplus += len(payload) + _OVERHEAD
            elif self.may_slow and self._surplus < _SLACK:
                self._surplus += len(payload) + _OVERHEAD
            else:
                self._dropped += 1
                self._dropped_until = seq
                return
            self._admit_loss()
        self._pass_on(seq, payload, vital, bundled)
        if self._vital_surplus > _VITAL_SLACK:
            self._on_change()

    def offer_run(self, seq: int, payload: Buffer, run: Run, bundled: bool) -> None:
        if self.congested:
            if not self.may_slow or self._run_surplus > _RUN_SLACK:
                self._dropped += run.total
                self._dropped_until = seq
                return
            self._run_surplus += len(payload) + _OVERHEAD
            self._admit_loss()
        self._pass_on(seq, payload, False, bundled, run)

    def link_changed(self, behind: bool) -> None:
        self._link_behind = behind
        self._reconsider()

    def hold(self) -> None:
        if self.held is None:
            self.held = []
        self.link_changed(behind=False)

    def release(self, after: int | None = None) -> None:
        """Sends what is held and, before it, whatever beyond `after` went into a former link."""
        held, self.held, self._held_bytes = self.held or [], None, 0
        if after is not None:
            for item in sorted(self._sent_after(after), key=lambda item: item.seq):
                self._send_again(item, after)
        for item in held:
            self._pass_on(*item)
        self._reconsider()

    def close(self) -> None:
        self.release()
        self._admit_loss()

    def _send_again(self, item: _Item, after: int) -> None:
        if item.run is None:
            self.output.event(item.payload, bundled=item.bundled)
        elif item.seq - item.run.total >= after:
            self.output.events(item.payload, item.run, bundled=item.bundled)
        else:
            for payload in list(item.run.split(item.payload))[after - item.seq :]:
                self.output.event(payload, bundled=item.bundled)

    def _pass_on(
        self, seq: int, payload: Buffer, vital: bool, bundled: bool, run: Run | None = None
    ) -> None:
        if self.held is not None:
            self.held.append(_Item(seq, bytes(payload), vital, bundled, run))
            self._held_bytes += len(payload) + _OVERHEAD
            self._reconsider()
            return
        if self.keeps:
            ring = self._sent_vital if vital else self._sent
            ring.add(_Item(seq, bytes(payload), vital, bundled, run))
        if run is None:
            self.output.event(payload, bundled=bundled)
        else:
            self.output.events(payload, run, bundled=bundled)

    def _reconsider(self) -> None:
        congested = self._link_behind or self._held_bytes > HIGH_WATER
        if congested != self.congested:
            self.congested = congested
            self._surplus = self._vital_surplus = self._run_surplus = 0
            self._on_change()
            self._admit_loss()

    def _admit_loss(self) -> None:
        if self._dropped:
            count, self._dropped = self._dropped, 0
            self._pass_on(*self._lost(self._dropped_until, count))

    def _sent_after(self, after: int) -> Iterator[_Item]:
        for ring in (self._sent, self._sent_vital):
            if ring.forgotten_until > after:
                at_most = min(ring.forgotten, ring.forgotten_until - after)
                yield self._lost(ring.forgotten_until, at_most)
            yield from (item for item in ring.items if item.seq > after)

    def _lost(self, seq: int, count: int) -> _Item:
        """Numbered as the last of those that it stands for."""
        event = {"session": self._session, "seq": seq, "kind": "lost", "suspended": "none"}
        return _Item(seq, msgpack.packb(event | {"count": count}), vital=True, bundled=False)
