"""A tracer that takes a profile. It holds no session, so that no stop waits for a sample."""

import logging

from ncai_protocol.errors import Code, RpcError
from ncai_server.link.messages import Call
from ncai_server.profiling.profile import Profile
from ncai_server.tracer.host import Host
from ncai_server.tracer.outbox import Result
from ncai_server.tracer.poller import READABLE

log = logging.getLogger(__name__)

_USUAL_FREQUENCY = 99
_USUAL_STACK_BYTES = 32 << 10


class Profiler:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._profile: Profile | None = None

    def answer(self, call: Call) -> Result | None:
        if call.method == "profile.start":
            self._profile = Profile(
                call.params["pid"],
                int(call.params.get("frequency", _USUAL_FREQUENCY)),
                int(call.params.get("stackBytes", _USUAL_STACK_BYTES)),
                call.params.get("duration"),
            )
            return {}
        if (profile := self._profile) is None:
            raise RpcError(Code.NOT_FOUND, "the profile has not started")
        if call.method == "profile.stop":
            profile.stop()
            return {}
        self._host.poller.watch(
            profile.descriptor, READABLE, lambda: self._advance(profile, call.ticket)
        )
        return None

    def _advance(self, profile: Profile, ticket: int) -> None:
        outcome: Result | RpcError | None
        try:
            outcome = profile.advance()
        except Exception as error:
            log.exception("a profile failed")
            outcome = RpcError(Code.INTERNAL, f"the profile failed in the server: {error!r}")
        if outcome is not None:
            self._host.poller.unwatch(profile.descriptor)
            self._host.outbox.reply(ticket, outcome)
