"""The strategy of `plugins.rs`, as a child process."""

from ek_plugin import Plugin, on_event

TICKS_PER_ORDER = 100


class Strategy(Plugin):
    @on_event("tick")
    def tick(self, tick: dict[str, int]) -> None:
        if tick["sequence"] % TICKS_PER_ORDER == 0 and self.ask("credit.reserve", tick["price"]):
            placed = self.ask("broker.place", tick["price"])
            if "Err" in placed:
                raise RuntimeError(placed["Err"])


Strategy().run()
