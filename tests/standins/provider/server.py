"""The provider, and its HTTP."""

import contextlib
import json
import threading
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.standins.provider import chat, messages, responses
from tests.standins.provider.billing import PRICES, TokenCounter
from tests.standins.provider.reply import Reply, read_call, shell_call, skill_call
from tests.standins.provider.request import ModelRequest
from tests.standins.provider.script import BAD_KEY, NOT_FOUND, Failure, say

ANTHROPIC_KEY = "made-up-anthropic-key-5f2c9e71"
OPENAI_KEY = "made-up-openai-key-b83d04a6"

_APIS = {"/v1/messages": messages, "/v1/responses": responses, "/v1/chat/completions": chat}
_COUNT_ENDPOINT = "/v1/messages/count_tokens"
_PARTIAL_REPLY = say("Let me look at", output_tokens=200)


class ProviderStandIn:
    def __init__(
        self,
        script=(),
        *,
        bytes_per_token=4,
        caching=True,
        counts="pages",
        stale_connections=False,
        clock=lambda: datetime.now(UTC),
    ):
        self.requests = []
        self.count_requests = []
        self._counts = counts
        self._stale_connections = stale_connections
        self._clock = clock
        self.charges = []
        self._script = script if callable(script) else _in_order(script)
        self._counter = TokenCounter(bytes_per_token, caching)
        self._books = threading.Condition()
        self._released = threading.Event()

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release()
        self._server.shutdown()
        self._server.server_close()

    def environment(self):
        return {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": ANTHROPIC_KEY,
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": OPENAI_KEY,
        }

    @property
    def bill(self):
        return sum((usage.cost for usage in self.charges), Decimal(0))

    def highest_bill_in(self, period=timedelta(hours=24)):
        charges = sorted(self.charges, key=lambda usage: usage.at)
        highest = total = Decimal(0)
        oldest = 0
        for usage in charges:
            total += usage.cost
            while charges[oldest].at <= usage.at - period:
                total -= charges[oldest].cost
                oldest += 1
            highest = max(highest, total)
        return highest

    def wait_for(self, count, timeout=60):
        with self._books:
            if not self._books.wait_for(lambda: len(self.requests) >= count, timeout):
                raise TimeoutError(f"{len(self.requests)} of {count} requests came")

    def release(self):
        """Lets every hanging answer go on to its end."""
        self._released.set()

    def _serve(self, request, client):
        if self._stale_connections and client.requests_served:
            client.close_connection = True
            return
        if request.endpoint == _COUNT_ENDPOINT:
            self._serve_count(request, client)
            return
        turn = self._refusal_of(request, _APIS) or self._script(request)
        is_http_error = isinstance(turn, Failure) and not (turn.stage and request.body.get("stream"))
        with self._books:
            self.requests.append(request)
            self._books.notify_all()
            reply = None if is_http_error else self._charge(request, turn)
        if is_http_error:
            client.send(*turn.answer(request))
        elif isinstance(turn, Failure):
            _send_failing_stream(request, reply, turn, client)
        else:
            self._send_reply(request, reply, turn, client)

    def _serve_count(self, request, client):
        self.count_requests.append(request)
        if failure := self._refusal_of(request, [_COUNT_ENDPOINT] if self._counts else []):
            client.send(*failure.answer(request))
        elif self._counts == "bytes":
            client.send(200, {"input_tokens": self._counter.count(request.text)})
        else:
            client.send(200, {"input_tokens": self._counter.count_prompt(request)})

    def _send_reply(self, request, reply, turn, client):
        api = _APIS[request.endpoint]
        if request.body.get("stream"):
            media_type, pieces = "text/event-stream", [_frame(event) for event in api.events(reply, request)]
            middle = max(len(pieces) // 2, api.OPENING_EVENTS + 1)
        else:
            whole = json.dumps(api.whole(reply)).encode()
            media_type, pieces, middle = "application/json", [whole[:20], whole[20:]], 1
        client.begin(media_type)
        client.write(pieces[:middle])
        if turn.hang:
            self._released.wait()
        if turn.drop:
            client.close_connection = True
        else:
            client.write([*pieces[middle:], b""])

    def _refusal_of(self, request, endpoints):
        if request.key != (ANTHROPIC_KEY if request.is_anthropic else OPENAI_KEY):
            return BAD_KEY
        return NOT_FOUND if request.endpoint not in endpoints or request.model not in PRICES else None

    def _charge(self, request, turn):
        is_billed = True
        if isinstance(turn, Failure):
            # Before any content, only Anthropic has reported usage: the prompt and one token.
            is_billed = turn.stage == "content" or request.is_anthropic
            turn = _PARTIAL_REPLY if turn.stage == "content" else say("", output_tokens=1)
        wanted = turn.output_tokens or self._counter.count(turn.command or turn.file or turn.text)
        is_cut = wanted > request.output_limit
        # An incomplete tool call is left out.
        call = shell_call(request, turn.command) if turn.command and not is_cut else None
        call = skill_call(turn.skill) if turn.skill else call
        call = read_call(request, turn.file) if turn.file else call
        usage = self._counter.usage(request, min(wanted, request.output_limit), self._clock())
        if is_billed:
            self.charges.append(usage)
        text = turn.text
        if is_cut and not turn.output_tokens:  # Its length decides the tokens, so the limit shortens it.
            text = text[: len(text) * request.output_limit // wanted]
        return Reply(len(self.requests), text or "…", call, usage, is_cut, turn.refuse)


def _send_failing_stream(request, reply, failure, client):
    api = _APIS[request.endpoint]
    events = api.events(reply, request)[: api.OPENING_EVENTS + (failure.stage == "content")]
    client.begin("text/event-stream")
    client.write([*map(_frame, [*events, failure.event(request)]), b""])


def _in_order(turns):
    remaining = iter(list(turns))
    return lambda request: next(remaining, say("Done."))


def _frame(event):
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    requests_served = 0  # on this connection

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.provider._serve(ModelRequest(self.command, self.path, headers, raw), self)
        self.requests_served += 1

    do_GET = do_HEAD = do_POST  # noqa: N815

    def send(self, status, document, headers=None):
        content = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def begin(self, media_type):
        self.send_response(200)
        self.send_header("content-type", media_type)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()

    def write(self, pieces):
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def log_message(self, *_):
        pass
