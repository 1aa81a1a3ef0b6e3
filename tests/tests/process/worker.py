"""The child in Python. `src/bin/child/worker.rs` does the same."""

import ctypes
import multiprocessing
import os
import stat
import subprocess
import sys
import threading
import time
from typing import Any

from ek_plugin import HostError, Plugin, on_event, on_notice, on_request

UNLUCKY = 1 << 40


class Worker(Plugin):
    def on_start(self) -> None:
        self.own: dict[str, Any] = self.settings.get("worker", {})
        if self.own.get("motto") == "never":
            raise ValueError("it will not start")

    def on_stop(self) -> None:
        if self.own.get("motto") == "no goodbyes":
            raise ValueError("it will not say goodbye")
        if "farewell" in self.own:
            self.publish("tock", self.own["farewell"])

    @on_event("tick")
    def tick(self, tick: dict[str, Any]) -> None:
        if tick["number"] == UNLUCKY:
            raise ValueError("that is unlucky")
        self.publish("tock", tick["number"])

    @on_request("work.add")
    def add(self, a: int, b: int) -> int:
        return a + b

    @on_request("work.repeat")
    def repeat(self, text: str, times: int) -> str:
        return text * times

    @on_notice("work.note")
    def note(self, number: int) -> None:
        assert number != UNLUCKY
        self.ask("ledger.record", number)

    @on_request("work.obey")
    def obey(self, order: str) -> str:
        if order == "id":
            return str(os.getpid())
        if order == "motto":
            return str(self.own.get("motto", ""))
        if order == "colour":
            return os.environ["COLOUR"]
        if order == "arguments":
            return "|".join(sys.argv[1:])
        if order == "read":
            return sys.stdin.read()
        if order == "trespass":
            return self.trespass()
        if order == "fork":
            return self.fork()
        if order == "print":
            print("answer - on stdout")
            print("on \x1b[31mstderr", file=sys.stderr)
        elif order == "outstay":
            threading.Thread(target=self.outstay).start()
        elif order == "leave a daemon":
            self.leave_a_daemon()
        elif order == "close":
            self.request_close()
        elif order == "stream":
            threading.Thread(target=self.stream).start()
        elif order in ("nap", "hang"):
            time.sleep(0.3 if order == "nap" else 600)
        elif order == "exit":
            self.ask("ledger.record", UNLUCKY)
            print("farewell, world", file=sys.stderr)
            os._exit(3)
        elif order == "segfault":
            ctypes.string_at(8)
        else:
            raise ValueError(f"it does not know {order}")
        return ""

    def stream(self) -> None:
        for number in range(3000):
            self.publish("tock", number)

    def outstay(self) -> None:
        threading.main_thread().join()
        self.publish("tock", 1)

    def fork(self) -> str:
        context = multiprocessing.get_context("fork")
        publisher = context.Process(target=self.publish, args=("tock", 1))
        publisher.start()
        publisher.join()
        is_ready = context.Event()
        sleeper = context.Process(target=self.sleep, args=(is_ready,))
        sleeper.start()
        is_ready.wait()
        sleeper.terminate()
        sleeper.join(5)
        return f"{publisher.exitcode} {sleeper.exitcode}"

    def sleep(self, is_ready: Any) -> None:
        is_ready.set()
        time.sleep(10)

    def leave_a_daemon(self) -> None:
        """The daemon has the channel, and ends when that does."""
        sockets = [fd for fd in range(3, 10) if os.path.exists(f"/dev/fd/{fd}") and stat.S_ISSOCK(os.fstat(fd).st_mode)]
        subprocess.Popen(["cat"], stdin=sockets[0], start_new_session=True)
        os._exit(4)

    def trespass(self) -> str:
        self.publish("tick", {"number": 1, "padding": ""})
        try:
            return str(self.ask("work.add", 1, 2))
        except HostError as error:
            return f"{error.kind}: {error}"


Worker().run()
