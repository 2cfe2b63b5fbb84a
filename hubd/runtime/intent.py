"""Holds an outside call back until its intent is durable and the lease can be trusted."""

from typing import TYPE_CHECKING

from msgspec import Struct

from hubd.worker.pool import Seat

if TYPE_CHECKING:
    from hubd.runtime.attempt import Attempt

_LEASE_POLL_SECONDS = 0.05


class Intent(Struct):
    """A waiter on the committer. Sending from here spares the step's task a wake-up."""

    _attempt: "Attempt"
    _seat: Seat

    def done(self) -> bool:
        return self._seat.result.done()

    def set_result(self, _: None, /) -> None:
        attempt = self._attempt
        if not attempt.run.lease.trusted:
            attempt.host.services.loop.call_later(_LEASE_POLL_SECONDS, self._try_again)
            return
        attempt.called = True
        assert self._seat.request is not None
        self._seat.request.not_after = attempt.run.lease.trusted_until
        self._seat.send()

    def _try_again(self) -> None:
        if self.done():
            return
        if (failure := self._attempt.run.failure) is not None:
            self.set_exception(failure)
        else:
            self.set_result(None)

    def set_exception(self, error: Exception, /) -> None:
        self._seat.fail(error)
