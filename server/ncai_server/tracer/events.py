"""Numbers a session's events, and sends each to the clients that should get it."""

from typing import Any

from ncai_protocol.errors import Code, RpcError
from ncai_protocol.series import event_at, events_of
from ncai_server.control.reports import Series
from ncai_server.link import messages
from ncai_server.tracer.history import History, Record
from ncai_server.tracer.members import Member
from ncai_server.tracer.outbox import Outbox, pack
from ncai_server.tracer.series import packed_events
from ncai_server.tracer.waits import ENDINGS, Event, Waits


class Events:
    def __init__(
        self, session: int, outbox: Outbox, members: dict[int, Member], behind: set[int]
    ) -> None:
        self._session = session
        self._outbox = outbox
        self._members = members
        self._behind = behind
        self.seq = 0
        self.history = History()
        self.waits = Waits()

    def new(self, kind: str, suspended: str = "none", /, **fields: Any) -> Event:
        self.seq += 1
        return {
            "session": self._session,
            "seq": self.seq,
            "kind": kind,
            "suspended": suspended,
            **fields,
        }

    def stale(self, stop: int, what: str) -> RpcError:
        latest = self.seq
        cause = f"there has been no event {stop}" if stop > latest else f"{what} since event {stop}"
        return RpcError(Code.STALE, cause, seq=latest)

    def emit(self, kind: str, /, **fields: Any) -> Event:
        event = self.new(kind, **fields)
        self.publish(event)
        return event

    def tell_others(self, client: int, kind: str, /, **fields: Any) -> None:
        if len(self._members) > 1:
            self.publish(self.new(kind, by=client, **fields), self._members.keys() - {client})

    def publish(
        self,
        event: Event,
        audience: set[int] | None = None,
        skip: int | None = None,
        named_only: bool = False,
    ) -> bool:
        """Returns False if it went to a client that has fallen behind, and may slow it."""
        payload = pack(event)
        record = Record(event["seq"], event, audience, len(payload))
        self.history.add(record)
        members = [m for m in self._members.values() if m.id != skip and _gets(m, record)]
        self._push(event, payload, members)
        self.waits.answer(record, named_only)
        return not self._behind or self._keep_up(members)

    def publish_recorded(self, kind: str, client: int, fields: dict[str, Any]) -> None:
        """As `publish` would for that client, at less cost when many follow each other."""
        self.seq = seq = self.seq + 1
        event = {"session": self._session, "seq": seq, "kind": kind, "suspended": "none", **fields}
        payload = pack(event)
        record = Record(seq, event, {client}, len(payload))
        self.history.add(record)
        member = self._members.get(client)
        if member and member.subscriptions.get(kind, fields["thread"]) is not None:
            self._outbox.send_in_run(
                self._session, seq, client, member.subscriptions.batch, payload
            )
        self.waits.answer(record)

    def publish_series(self, series: Series) -> bool:
        """As `publish` would for each of its events."""
        kind, count, fields, columns, audience = series
        whole = {"event": self.new(kind, **fields), "count": count}
        self.seq += count - 1
        given = [{"path": path, "values": list(values)} for path, values in columns.items()]
        first = event_at(whole | {"columns": given}, 0)
        varying = [each for each in given if each["values"].count(each["values"][0]) < count]
        whole |= {"event": first, "columns": varying}
        threads = set(columns.get(("thread",), (first.get("thread"),)))
        members = []
        for member in self._members.values():
            if audience is None or member.id in audience:
                gets = {member.subscriptions.get(kind, each) is not None for each in threads}
                if len(gets) > 1:
                    return min([self.publish(event, audience) for event in events_of(whole)])
                members += [member] if True in gets else []
        payload = pack(whole)
        self.history.add_series(self.seq, count, payload, audience)
        if compact := [m.id for m in members if kind in m.subscriptions.series]:
            message = messages.Events(self._session, self.seq, count, compact, compact, True)
            self._outbox.send_uncaused(message, payload)
        if plain := [m for m in members if m.id not in compact]:
            clients, seq = [m.id for m in plain], self.seq - count
            batched = [m.id for m in plain if m.subscriptions.batch]
            for length, events in packed_events(whole):
                seq += length
                message = messages.Events(self._session, seq, length, clients, batched, False)
                self._outbox.send_uncaused(message, events)
        for event in events_of(whole):
            if not self.waits.names(kind):
                break
            self.waits.answer(Record(event["seq"], event, audience, 0))
        return self._keep_up(members)

    def replay(self, member: Member, after: int) -> None:
        """Pushes what a client missed. In place of what is no longer retained it gets `lost`."""
        records = list(self.history.after(after))
        if missing := max(0, self.seq - after) - len(records):
            # Numbered as the first of them, so that `seq` still rises.
            retained = {record.seq for record in records}
            seq = next(seq for seq in range(after + 1, self.seq + 1) if seq not in retained)
            lost = {"session": self._session, "seq": seq, "kind": "lost", "suspended": "none"}
            records.append(Record(seq, lost | {"count": missing}, None, 0))
        for record in sorted(records, key=lambda record: record.seq):
            if _gets(member, record):
                self._push(record.event, pack(record.event), [member])

    def _keep_up(self, members: list[Member]) -> bool:
        return not any(member.control and member.id in self._behind for member in members)

    def _push(self, event: Event, payload: bytes, members: list[Member]) -> None:
        if members:
            clients = [member.id for member in members]
            batched = [member.id for member in members if member.subscriptions.batch]
            vital = event["suspended"] != "none" or _marks_a_turn(event)
            message = messages.Event(self._session, event["seq"], clients, batched, vital)
            self._outbox.send(message, payload)


def _marks_a_turn(event: Event) -> bool:
    """Without these a client would not know which sessions it is in, or what it has missed."""
    return event["kind"] in ENDINGS or event["kind"] == "lost" or "childSession" in event


def _gets(member: Member, record: Record) -> bool:
    event = record.event
    if event["suspended"] != "none":
        return True
    subscribed = member.subscriptions.get(event["kind"], event.get("thread")) is not None
    return subscribed and record.visible_to(member.id)
