"""A stand-in for the model providers, on loopback, for driving the real SDKs.

    with ModelServer() as server:
        server.script(Refusal(429, headers={"Retry-After": "1"}), Answer("hello", delay_s=2))
        server.respond = lambda call: Answer(reply_to(call.prompt))  # once the script is used up
        os.environ.update(server.environment())  # for each hosted provider
        ...  # or local:NAME with --base-url server.base_url

It runs in threads, so the client may be a coroutine or another process.
"""

import json
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.llm import wire

OPENAI_KEY = "sk-stand-in-0123456789"
GEMINI_KEY = "AIza-stand-in-0123456789"
KEYS = {
    "openai": OPENAI_KEY,
    "gemini": GEMINI_KEY,
    "anthropic": "ant-stand-in-0123456789",
    "azure": "0a1b2c-stand-in-0123456789",
    "openrouter": "sk-or-stand-in-0123456789",
}


@dataclass
class Answer:
    """A streamed reply.

    `ending` is done, length, refusal, error (an event that holds `error`), garbage (an event that
    is not JSON), closed (no final event), dropped (a broken connection), hung, or paused
    (Gemini offers to go on).
    """

    text: str = "hello"
    ending: str = "done"
    error: dict | None = None
    delay_s: float = 0.0  # before the first byte
    gate: threading.Event | threading.Barrier | None = None  # awaited before the ending
    piece: int = 64  # characters an event
    input_tokens: int | None = 100  # None: no usage is reported
    output_tokens: int = 20  # reasoning included
    reasoning_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    more_usage: dict = field(default_factory=dict)  # for chat completions


@dataclass
class Refusal:
    """A plain HTTP response. The body is `{"error": error}`, or `raw`. Status 0 hangs up."""

    status: int
    error: dict = field(default_factory=lambda: {"message": "turned away"})
    headers: dict = field(default_factory=dict)
    raw: str | None = None


@dataclass
class Received:
    path: str
    headers: dict
    body: dict
    at: float

    @property
    def prompt(self):
        content = self.body.get("messages") or self.body["input"]
        if not isinstance(content, str):
            content = content[-1]["content"]
        return content if isinstance(content, str) else "".join(part["text"] for part in content)


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, respond=lambda call: Answer(), port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.respond = respond
        self.calls = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.base_url = f"{self.url}/v1"
        self.closing = threading.Event()
        self._script = deque()
        self._lock = threading.Lock()

    def script(self, *responses):
        self._script.extend(responses)

    def environment(self):
        return {
            "OPENAI_API_KEY": OPENAI_KEY,
            "OPENAI_BASE_URL": self.base_url,
            "GEMINI_API_KEY": GEMINI_KEY,
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": KEYS["anthropic"],
            "ANTHROPIC_BASE_URL": self.url,
            "AZURE_OPENAI_API_KEY": KEYS["azure"],
            "AZURE_OPENAI_ENDPOINT": f"{self.url}/",
            "OPENROUTER_API_KEY": KEYS["openrouter"],
            "OPENROUTER_BASE_URL": f"{self.url}/api/v1",
        }

    def next_response(self, call):
        with self._lock:
            self.calls.append(call)
            return self._script.popleft() if self._script else self.respond(call)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.close_connection = True
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        call = Received(self.path, headers, body, time.monotonic())
        response = self.server.next_response(call)
        with suppress(ConnectionError):  # the client gave up
            if isinstance(response, Refusal):
                self._refuse(response)
            else:
                self._stream(response, wire.BY_PATH[self.path])

    def log_message(self, *_):
        pass

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in {**headers, "Connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()

    def _refuse(self, refusal):
        if not refusal.status:
            return
        raw = refusal.raw
        data = (json.dumps({"error": refusal.error}) if raw is None else raw).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(data)}
        self._start(refusal.status, headers | refusal.headers)
        self.wfile.write(data)

    def _stream(self, answer, api):
        self.server.closing.wait(answer.delay_s)
        self._start(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        starts = range(0, len(answer.text), answer.piece)
        self._send(api.opening(answer, [answer.text[at : at + answer.piece] for at in starts]))
        if answer.gate:
            answer.gate.wait(30)
        match answer.ending:
            case "dropped":
                return
            case "hung":
                self.server.closing.wait()
            case "garbage":
                self._send([("message_delta", '{"type": "respon')])
            case "done" | "length" | "refusal" | "error" | "paused":
                self._send(api.ending(answer))
        self.wfile.write(b"0\r\n\r\n")

    def _send(self, events):
        for event in events:
            name, event = event if isinstance(event, tuple) else ("", event)
            text = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
            data = ((name and f"event: {name}\n") + f"data: {text}\n\n").encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
