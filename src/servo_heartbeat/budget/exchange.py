"""One request from the agent: its reservation, its forwarding and retries, and its settlement."""

import contextlib
import math
import threading
from decimal import Decimal

from msgspec import Struct

from servo_heartbeat.budget.backoff import Backoff, Timer
from servo_heartbeat.budget.dialect import Dialect, Json, Usage, parse_json
from servo_heartbeat.budget.ledger import Allowance, LedgerEntry
from servo_heartbeat.budget.openai import rejects_older_limit, with_older_limit
from servo_heartbeat.budget.pricing import CostEstimate, CostEstimator
from servo_heartbeat.budget.provider_errors import (
    ErrorKind,
    ProviderError,
    error_from_event,
    error_from_status,
    safety_stop,
)
from servo_heartbeat.budget.server import Handler
from servo_heartbeat.budget.stream import Stream
from servo_heartbeat.budget.upstream import NoReply, ProviderReply, Upstream
from servo_heartbeat.errors import Refusal

_FREE = Decimal(0)
_MAX_HOLD_SECONDS = 10  # After this, the agent needs the stream's keep-alive events.
_INTERRUPTED = ProviderError(ErrorKind.TRANSIENT, "the reply was interrupted")
_PASSED_LIMIT = ProviderError(
    ErrorKind.TRANSIENT, "the provider ignored the output limit, so its reply was cut"
)


class OutOfMoney(Exception):
    """Too little money is left for a useful reply, or a reply used up all that was left."""


class Blocked(Exception):
    """The provider's safety filter refused the request."""


class Exchange(Struct, kw_only=True):
    """Forwards one request, with a reservation for each try.

    Unless the provider's reply shows the real cost of a try, its reservation counts as spent in full.
    """

    handler: Handler
    body: Json
    estimate: CostEstimate
    dialect: Dialect
    upstream: Upstream
    allowance: Allowance
    estimator: CostEstimator
    backoff: Backoff
    timer: Timer
    closed: threading.Event
    _was_truncated: bool = False  # The reply reached an output limit that was lowered for lack of money.

    def run(self) -> None:
        """Forward the request and relay the reply. Retry transient errors that the agent has not seen.

        Raise OutOfMoney, Blocked, GaveUp or Refusal if the meter must stop.
        """
        self.upstream.check_key()
        while not self.handler.is_answered:
            self.backoff.wait(self._is_wanted)
            self.estimate = self._current_estimate()
            reservation = self.allowance.reserve(
                self.estimate.min_usd, self.estimate.max_usd, self._is_wanted
            )
            if reservation is None:
                if self._is_wanted():
                    raise OutOfMoney
                return
            try:
                if self.estimate == self._current_estimate():
                    self._forward(reservation)
                else:  # While this request waited for money, another showed that it needs more.
                    self.allowance.settle(reservation, _FREE)
            finally:
                self.allowance.settle(reservation, None)  # No effect if it is already settled.
        if self._was_truncated:  # If the agent gives up on that reply, the cause is the budget.
            raise OutOfMoney

    def refusal(self, why: str) -> Refusal:
        return self.upstream.refusal(f"did not serve {self.estimate.request.model}: {why}")

    def _current_estimate(self) -> CostEstimate:
        return self.estimate.allowing_for(self.allowance.overruns)

    def _is_wanted(self) -> bool:
        return not (self.closed.is_set() or self.handler.has_disconnected())

    def _forward(self, reservation: LedgerEntry) -> None:
        output_tokens = self.estimate.affordable_output_tokens(reservation.usd)
        limited = self.dialect.limit_output(self.body, self.upstream.host, output_tokens)
        extended = with_older_limit(limited) if self.upstream.may_need_older_limit else None
        limited = extended or limited
        try:
            # Send the parsed body, not the agent's bytes, so that the provider sees exactly what was checked.
            reply = self.upstream.post(self.handler.path, self.handler.headers, limited)
        except NoReply as error:
            if not error.was_sent:
                self.allowance.settle(reservation, _FREE)
            self._handle_result(error.failure, is_costly=error.was_sent)
            return
        with contextlib.closing(reply):
            if not reply.is_success:
                self.allowance.settle(reservation, _FREE)
                self._relay_error(reply, has_older_limit=extended is not None)
            elif reply.is_stream:
                self._relay_stream(reply, reservation, output_tokens)
            else:
                self._relay_complete(reply, reservation)

    def _handle_result(self, failure: ProviderError | None, *, is_costly: bool = False) -> bool:
        """Record how a try ended, and return whether to try again. Raise if no later try can succeed."""
        if failure is None or failure.kind is ErrorKind.REQUEST:
            self.backoff.record_success()
            return False
        if failure.kind is ErrorKind.ACCOUNT:
            raise self.refusal(failure.message)
        if failure.kind is ErrorKind.SAFETY:
            raise Blocked(failure.message)
        self.backoff.record_failure(failure, is_costly=is_costly)
        return not self.handler.is_answered

    def _relay_error(self, reply: ProviderReply, *, has_older_limit: bool) -> None:
        content = b"".join(reply.chunks())
        if has_older_limit and rejects_older_limit(content):
            self.upstream.may_need_older_limit = False  # The next try follows at once, without that field.
        elif not self._handle_result(error_from_status(reply.status, reply.headers, content)):
            self.handler.answer(reply.status, content)

    def _relay_complete(self, reply: ProviderReply, reservation: LedgerEntry) -> None:
        content = b"".join(reply.chunks())
        document = parse_json(content)
        usage = self.dialect.final_usage({}, document)
        self._settle(reservation, usage)
        failure = _INTERRUPTED if reply.is_broken else error_from_event(document) or safety_stop(document)
        if not self._handle_result(failure, is_costly=usage is None):
            self.handler.answer(reply.status, content)

    def _relay_stream(self, reply: ProviderReply, reservation: LedgerEntry, output_tokens: int) -> None:
        """Relay a stream. Its opening is held back until content comes, so that a failure can be retried.

        The cost and the result are recorded before the last event is relayed, because the agent's next
        request may follow at once.
        """
        stream = Stream(self.dialect, self.estimate.request.answers, output_tokens)
        held = bytearray()
        hold_until = self.timer.now() + _MAX_HOLD_SECONDS
        is_complete = False
        for chunk in reply.chunks():
            held += chunk
            stream.read(chunk)
            if stream.is_writing and (stream.has_passed_limit or not self._reserve_for(stream, reservation)):
                self._cut_stream(stream, reply, reservation)
                return
            if stream.failure:
                continue
            if stream.is_complete and not is_complete:
                is_complete = True
                self._settle(reservation, stream.final_usage, stream)
                self._handle_result(None)
            if stream.has_content or self.timer.now() >= hold_until:
                self.handler.stream(bytes(held))
                held.clear()
        if not is_complete and self._end_incomplete_stream(stream, reply, reservation):
            return
        self.handler.stream(bytes(held))
        if not reply.is_broken:
            self.handler.end_stream()

    def _reserve_for(self, stream: Stream, reservation: LedgerEntry) -> bool:
        """Reserve more if the output so far may have cost more. Return whether there was enough money."""
        usd = self.estimate.usd_for(stream.estimated_tokens)
        return usd <= reservation.usd or self.allowance.extend(reservation, usd)

    def _cut_stream(self, stream: Stream, reply: ProviderReply, reservation: LedgerEntry) -> None:
        """Close the connection, which makes the provider stop. The agent sees a broken stream."""
        reply.close()
        self._settle(reservation, None, stream)
        if not stream.has_passed_limit or self.allowance.left < self._current_estimate().min_usd:
            raise OutOfMoney
        self._handle_result(_PASSED_LIMIT, is_costly=True)

    def _end_incomplete_stream(self, stream: Stream, reply: ProviderReply, reservation: LedgerEntry) -> bool:
        """Settle a stream that failed or ended early. Return whether to try again.

        If the provider itself ended it before any content, only the usage reported so far is billed. After a
        broken connection the model may have gone on.
        """
        usage = stream.final_usage
        is_unstarted = stream.failure is not None and not stream.has_content
        if is_unstarted:
            usage = usage or self.dialect.opening_usage(stream.opening)
            self.allowance.settle(reservation, self.estimator.cost(self.estimate, usage) if usage else _FREE)
        else:
            self._settle(reservation, usage, stream)
        failure = stream.failure or (_INTERRUPTED if reply.is_broken and usage is None else None)
        return self._handle_result(failure, is_costly=not is_unstarted and usage is None)

    def _settle(self, reservation: LedgerEntry, usage: Usage | None, stream: Stream | None = None) -> None:
        """Book the usage. Without one, book the reservation, or more if the reply shows that it cost more."""
        estimate = self.estimate
        limit = estimate.affordable_output_tokens(reservation.usd)
        tokens = math.ceil(usage.output / estimate.request.answers) if usage else 0
        has_passed_limit = tokens > limit
        # No prompt is empty, so a count of 0 means that the server does not count tokens.
        cost = self.estimator.cost(estimate, usage) if usage and usage.prompt else None
        self._was_truncated = reservation.usd < estimate.max_usd and tokens >= limit
        if stream and cost is None:
            tokens = max(tokens, stream.estimated_tokens)
            has_passed_limit = has_passed_limit or stream.has_passed_limit
        if has_passed_limit:
            self.allowance.overruns.record_output(tokens)
        at_least = max(estimate.usd_for(tokens), usage.reported_usd if usage else _FREE)
        self.allowance.settle(reservation, cost, at_least)
