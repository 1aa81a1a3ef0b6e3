"""Write a plugin for an ek-core host in Python. This file needs only Python 3.9 or later: copy it beside your own.

    from ek_plugin import Plugin, on_request

    class Pricer(Plugin):
        @on_request("pricing.quote")
        def quote(self, symbol: str) -> int:
            return 100 + len(symbol)

    Pricer().run()

ek-core's `docs/processes.md` is the manual.
"""

from __future__ import annotations

import inspect
import io
import json
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

__all__ = ["HostError", "Plugin", "on_event", "on_notice", "on_request"]

_VERSION = 1
_BELL = b"\x07"
_OVERHEAD = 1024  # More than a line needs besides its values.
_BATCH = 256
_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))

_Handler = TypeVar("_Handler", bound=Callable[..., Any])


class HostError(Exception):
    """A call to the host has failed. `kind` is "invalid", "busy", "unavailable", "timeout" or "failed"."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(detail)
        self.kind = kind


def _marker(kind: str, name: str) -> Callable[[_Handler], _Handler]:
    def mark(handler: _Handler) -> _Handler:
        vars(handler).setdefault("_ek_routes", []).append((kind, name))
        return handler

    return mark


def on_request(name: str) -> Callable[[_Handler], _Handler]:
    """The method answers the request "service.method" with what it returns."""
    return _marker("request", name)


def on_notice(name: str) -> Callable[[_Handler], _Handler]:
    """The method takes the notice "service.method"."""
    return _marker("notice", name)


def on_event(name: str) -> Callable[[_Handler], _Handler]:
    """The method takes each event of this name."""
    return _marker("event", name)


class _Route(NamedTuple):
    kind: str
    handler: Callable[..., Any]
    arity: int

    def call(self, arguments: Any) -> Any:
        """One argument comes as itself, and several as a list."""
        if self.arity == 0:
            return self.handler()
        return self.handler(arguments) if self.arity == 1 else self.handler(*arguments)


class _Channel:
    """The stream to the host. Any thread may speak on it, but only while the host has given this process a turn."""

    def __init__(self) -> None:
        if os.isatty(0):
            sys.exit("this program is a plugin, for a host to start")
        # Opening it in binary also keeps Windows from changing its line ends.
        self._reader = os.fdopen(os.dup(0), "rb", buffering=64 << 10)
        self._writer = os.fdopen(os.dup(0), "wb")
        self._bell = os.dup(2)
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        self.limit = sys.maxsize
        self._changed = threading.Condition()
        self._has_turn = False
        self._why_closed = ""
        self._waiting = 0
        self._event_name = ""
        self._events: list[bytes] = []
        self._event_bytes = 0

    def encode(self, value: Any) -> bytes:
        text = _encoder.encode(value).encode()
        if len(text) + _OVERHEAD > self.limit:
            raise ValueError(f"it has {len(text)} bytes as JSON, and a message has room for {self.limit - _OVERHEAD}")
        return text

    def begin_turn(self) -> tuple[str, str, Any]:
        message = self._read()
        with self._changed:
            self._has_turn = True
            self._changed.notify_all()
        return message

    def end_turn(self, answer: bytes, is_last: bool) -> None:
        with self._changed:
            while self._waiting:
                self._changed.wait()
            self._flush_events()
            self._write("answer", "-", answer)
            self._has_turn = False
            if is_last:
                self._why_closed = "the plugin has stopped"

    def leave_in_fork(self) -> None:
        """Two processes on one stream would read each other's answers."""
        self._changed = threading.Condition()
        self._why_closed = "a forked process cannot reach the host"
        with open(os.devnull, "r+b") as nothing:
            for stream in (self._reader, self._writer):
                os.dup2(nothing.fileno(), stream.fileno(), inheritable=False)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def call(self, name: str, body: bytes) -> Any:
        with self._speaking():
            self._flush_events()
            return self._ask("call", name, body)

    def request_close(self) -> None:
        with self._speaking():
            self._flush_events()
            self._write("close", "-", b"null")

    def publish(self, name: str, event: bytes) -> None:
        with self._speaking():
            is_full = len(self._events) == _BATCH or self._event_bytes + len(event) + _OVERHEAD > self.limit
            if is_full or name != self._event_name:
                self._flush_events()
            self._event_name = name
            self._events.append(event)
            self._event_bytes += len(event) + 1

    @contextmanager
    def _speaking(self) -> Iterator[None]:
        with self._changed:
            if self._why_closed:
                raise HostError("unavailable", self._why_closed)
            if not self._has_turn:
                self._waiting += 1
                os.write(self._bell, _BELL)
                while not self._has_turn:
                    self._changed.wait()
                self._waiting -= 1
                self._changed.notify_all()
            yield

    def _flush_events(self) -> None:
        if self._events:
            events, self._events, self._event_bytes = self._events, [], 0
            self._write("events", self._event_name, b"[" + b",".join(events) + b"]")
            self._read()  # The host logs any that it could not publish.

    def _ask(self, verb: str, name: str, body: bytes) -> Any:
        self._write(verb, name, body)
        answer = self._read()[2]
        if "error" in answer:
            error = answer["error"]
            expected = f"; the host expected {error['expected']}" if "expected" in error else ""
            raise HostError(error["kind"], error["detail"] + expected)
        return answer["ok"]

    def _write(self, verb: str, name: str, body: bytes) -> None:
        self._writer.write(b"%s %s %s\n" % (verb.encode(), name.encode(), body))
        self._writer.flush()

    def _read(self) -> tuple[str, str, Any]:
        line = self._reader.readline()
        if not line.endswith(b"\n"):
            os._exit(1)  # The host has gone.
        verb, name, body = line.decode().split(" ", 2)
        return verb, name, json.loads(body)


class Plugin:
    """A plugin. Mark its handlers with `on_request`, `on_notice` and `on_event`. They run one at a time."""

    name: str
    """The name that the host has for it."""
    settings: Any
    """Its settings from the host, or an empty dict."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        for name in ("ask", "notify", "publish", "request_close", "run"):
            if hasattr(vars(cls).get(name), "_ek_routes"):
                raise TypeError(f"the handler {cls.__name__}.{name} would hide Plugin.{name}; give the method another name")

    def on_start(self) -> None:
        """Runs before any mail. An exception fails the start."""

    def on_stop(self) -> None:
        """Runs after the last mail. It may still call the host and publish."""

    def ask(self, name: str, *arguments: Any) -> Any:
        """Asks the host's "service.method", and returns the reply. Raises `HostError` if there is none."""
        return self.__call(name, b"", arguments)

    def notify(self, name: str, *arguments: Any) -> None:
        """Sends a notice to the host's "service.method". Raises `HostError` if that is refused."""
        self.__call(name, b'"notice":true,', arguments)

    def publish(self, name: str, event: Any) -> None:
        """Publishes an event in the host."""
        self.__channel.publish(_checked(name), self.__channel.encode(event))

    def request_close(self) -> None:
        """Asks the host to close the whole program."""
        self.__channel.request_close()

    def run(self) -> None:
        """Serves the host, until that tells it to stop."""
        self.__channel = channel = _Channel()
        for output in (sys.stdout, sys.stderr):
            if isinstance(output, io.TextIOWrapper):
                output.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
        # A service manager sends these to every process. The host gets them too, and stops this one in its turn.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=channel.leave_in_fork)
            threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
        self.__methods, self.__events = self.__find_routes()
        verb = ""
        while verb != "stop":
            verb, name, body = channel.begin_turn()
            try:
                answer = b'{"v":%d,"ok":%s}' % (_VERSION, channel.encode(self.__handle(verb, name, body)))
            except Exception as error:  # noqa: BLE001 (it fails this message alone)
                traceback.print_exc()
                answer = json.dumps({"v": _VERSION, "error": {"kind": "failed", "detail": _describe(error)}}).encode()
            channel.end_turn(answer, is_last=verb == "stop")

    def __call(self, name: str, flags: bytes, arguments: tuple[Any, ...]) -> Any:
        packed = self.__channel.encode(arguments[0] if len(arguments) == 1 else arguments or None)
        return self.__channel.call(_checked(name), b'{"v":%d,%s"args":%s}' % (_VERSION, flags, packed))

    def __find_routes(self) -> tuple[dict[str, _Route], dict[str, _Route]]:
        methods: dict[str, _Route] = {}
        events: dict[str, _Route] = {}
        for attribute, function in inspect.getmembers(type(self), inspect.isfunction):
            marks = vars(function).get("_ek_routes", [])
            if (marks or attribute in ("on_start", "on_stop")) and not _runs_when_called(function):
                raise TypeError(f"{attribute} must not be async or a generator")
            for kind, name in marks:
                routes, handler = events if kind == "event" else methods, getattr(self, attribute)
                if name in routes:
                    raise TypeError(f"{name!r} has two handlers")
                routes[name] = _Route(kind, handler, len(inspect.signature(handler).parameters))
        return methods, events

    def __handle(self, verb: str, name: str, body: Any) -> Any:
        if verb == "call":
            route = self.__methods[name]
            reply = route.call(body["args"])
            return reply if route.kind == "request" else None
        if verb == "events":
            return self.__take_events(self.__events[name], body)
        if verb == "hello":
            return self.__greet(body)
        if verb == "start":
            self.on_start()
        elif verb == "stop":
            self.on_stop()
        return None

    def __greet(self, hello: dict[str, Any]) -> dict[str, Any]:
        if hello["v"] != _VERSION:
            raise ValueError(f"the host has version {hello['v']} of the protocol, and this is {_VERSION}")
        self.name = hello["name"]
        self.settings = {} if hello["settings"] is None else hello["settings"]
        self.__channel.limit = hello["max_message_bytes"]
        return {"provides": {name: route.kind for name, route in self.__methods.items()}, "takes": list(self.__events)}

    def __take_events(self, route: _Route, events: list[Any]) -> dict[str, Any]:
        failures = []
        for event in events:
            try:
                route.call(event)
            except Exception as error:  # noqa: BLE001 (it fails this message alone)
                traceback.print_exc()
                failures.append(_describe(error))
        return {"failed": len(failures), "detail": failures[0]} if failures else {"failed": 0}


def _runs_when_called(function: Callable[..., Any]) -> bool:
    tests = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    return not any(test(function) for test in tests)


def _checked(name: str) -> str:
    if name.split() != [name] or len(name) > 200:
        raise ValueError(f"{name!r} is not the name of a method or an event")
    return name


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".encode(errors="replace").decode()[:250]


def _exit_with_parent(parent: int) -> None:
    """Only Linux can kill a child with its host, and only one that the host has started itself."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)
