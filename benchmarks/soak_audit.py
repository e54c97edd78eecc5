"""What soak.py holds a run to. It reads the run's database itself, and uses none of Forkyard's code."""

import json
import sqlite3
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from soak_world import TASKS, Payment, asked


def _told(reply: str, right: Payment) -> dict[str, Any] | None:
    """What an agent's last words say that it paid. The `erratic` agent pays rightly or gives up."""
    if reply.startswith('{"paid"'):
        return json.loads(reply)
    return {"Done.": {"paid": [right]}, "I give up.": {"paid": []}}.get(reply)


class Audit:
    def __init__(self, run: Path, k: int) -> None:
        self.address, self.k = f"{(run / 'run.db').as_uri()}?mode=ro", k
        self.faults = defaultdict[str, list[str]](list)  # where each kind was found
        self.counts = Counter[str]()
        self.graded = 0  # attempts that have been seen with a verdict
        self._checksums = array("q", [-1]) * (TASKS * k)  # of their episodes, as first seen
        self._last_row = 0

    def _rows(self, query: str, *values: object) -> Iterator[Any]:
        with closing(sqlite3.connect(self.address, uri=True, timeout=0)) as connection:
            yield from connection.execute(query, values)

    def watch(self) -> None:
        """Note the new verdicts, unless the run is locked or not there yet."""
        query = "select rowid, task, attempt, body from episodes not indexed where rowid > ? and outcome != 'error'"
        with suppress(sqlite3.OperationalError):
            for row, task, attempt, body in self._rows(query, self._last_row):
                self._last_row = row
                self._note(task, attempt, body)

    def _note(self, task: str, attempt: int, body: bytes) -> None:
        place, checksum = int(task) * self.k + attempt, zlib.crc32(body)
        if not 0 <= attempt < self.k:
            self.faults["an attempt that was not planned"].append(f"{task}/{attempt}")
        elif self._checksums[place] < 0:
            self._checksums[place] = checksum
            self.graded += 1
        elif self._checksums[place] != checksum:
            self.faults["an episode changed after it had a verdict"].append(f"{task}/{attempt}")

    def finish(self, plays: Path) -> None:
        with plays.open() as lines:
            last_plays = dict(line.split() for line in lines)
        stored = Counter[tuple[str, int]]()
        for task, attempt, outcome, body in self._rows("select task, attempt, outcome, body from episodes"):
            self._note(task, attempt, body)
            stored[task, attempt] += 1
            self.counts[outcome] += 1
            fault = self._fault(task, attempt, outcome, json.loads(zlib.decompress(body)), last_plays)
            if fault:
                self.faults[fault].append(f"{task}/{attempt}")
        for task, attempt in ((str(task), attempt) for task in range(TASKS) for attempt in range(self.k)):
            if stored[task, attempt] != 1:
                self.faults["an attempt is lost or doubled"].append(f"{task}/{attempt}")
        for task, attempt, outcome, reason in self._rows("select task, attempt, outcome, reason from replaced"):
            self.counts[reason] += 1
            if outcome != "error":
                self.faults["an episode with a verdict was replaced"].append(f"{task}/{attempt}")

    def _fault(self, task: str, attempt: int, outcome: str, episode: Any, last_plays: dict[str, str]) -> str | None:
        if (episode["task"], episode["attempt"]) != (task, attempt):
            return "an episode is stored under another attempt"
        if not episode["verdict"]:
            return "an attempt has no verdict"
        right, balances, calls = asked(int(task)), Counter[int](), episode["steps"][:-1]
        told = episode["ended_by"] == "agent" and _told(episode["steps"][-1]["action"].get("text", ""), right)
        if not told:
            return "an attempt was graded although its agent had not finished"
        if told["paid"] != [call["action"].get("arguments") for call in calls]:
            return "the stored calls are not those that the agent made"
        for payment, seen in zip(told["paid"], (call["observation"] for call in calls), strict=True):
            balances[payment["account"]] += payment["amount"]
            if seen["text"] != str(balances[payment["account"]]) if payment["amount"] else not seen["rejected"]:
                return "a call got a wrong result"
        passes = +balances == {right["account"]: right["amount"]}
        if outcome != ("pass" if passes else "fail") or passes == bool(episode["verdict"]["differences"]):
            return "a verdict is wrong"
        self.counts["through the endpoint"] += episode["agent"] == "tools"
        if "play" not in told:
            return None
        seed, began = told["play"].split()
        return None if last_plays.pop(seed, None) == began else "an attempt was played again after its stored episode"
