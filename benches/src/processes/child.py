"""The child in Python."""

from ek_plugin import Plugin, on_event, on_request


class Tally(Plugin):
    sum = 0

    @on_request("counting.add")
    def add(self, number: int) -> int:
        self.sum += number
        return self.sum

    @on_request("counting.echo")
    def echo(self, text: str) -> str:
        return text

    @on_event("tick")
    def tick(self, tick: dict[str, int]) -> None:
        self.sum += tick["size"]


Tally().run()
