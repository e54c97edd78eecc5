"""What each method has cost, over all the commands that have worked on one folder."""

from collections.abc import Iterator
from contextlib import contextmanager

from forkyard.core.records import Record, Versioned
from forkyard.experiment.experiment import Experiment
from forkyard.files.records import read_record, write_record
from forkyard.improve.screening import stored_probes
from forkyard.rollout.store import FILE, read_run

LEDGER = "ledger.json"


class Spending(Record):
    cost: float = 0
    rollouts: int = 0
    probes: int = 0

    def plus(self, other: "Spending", times: int = 1) -> "Spending":
        return Spending(**{name: value + times * getattr(other, name) for name, value in self})


class LedgerEntries(Versioned):
    spent: dict[str, Spending] = {}
    under_way: tuple[str, Spending] | None = None  # with the total at its start, in case the command is killed


class Ledger:
    """Making one adds the stored probes to the experiment's budget, which has the runs and the designer already."""

    def __init__(self, experiment: Experiment) -> None:
        self._budget, self._file = experiment.budget, experiment.folder / LEDGER
        probes = stored_probes(experiment.folder)
        for probe in probes:
            experiment.budget.pay(experiment.plan, probe.usage)
        rollouts = 0
        for file in experiment.folder.glob(f"**/{FILE}"):
            with read_run(file, unstarted=True) as store:
                rollouts += sum(number for *_, number in store.counts()) if store.started else 0
        self._stored = Spending(rollouts=rollouts, probes=len(probes))
        self._entries = read_record(self._file, LedgerEntries, "ledger") if self._file.exists() else LedgerEntries()
        self._close()

    def of(self, name: str) -> Spending:
        return self._entries.spent.get(name, Spending())

    @contextmanager
    def charging(self, name: str) -> Iterator[None]:
        self._save(self._entries.spent, (name, self._total()))
        try:
            yield
        finally:
            self._close()

    def _total(self) -> Spending:
        budget = self._budget
        return self._stored.plus(Spending(cost=budget.spent, rollouts=budget.rollouts, probes=budget.probes))

    def _close(self) -> None:
        if self._entries.under_way:
            name, start = self._entries.under_way
            self._save(self._entries.spent | {name: self.of(name).plus(self._total().plus(start, -1))}, None)

    def _save(self, spent: dict[str, Spending], under_way: tuple[str, Spending] | None) -> None:
        self._entries = LedgerEntries(spent=spent, under_way=under_way)
        write_record(self._file, self._entries)
