"""Running a task's test in a process of its own, and answering what it asks of the judge and the servers."""

import os
import time
from dataclasses import dataclass, field
from typing import Any

from forkyard.core.episodes import Check, Verdict
from forkyard.core.errors import AttemptError
from forkyard.core.messages import Message
from forkyard.core.protocols import Judge
from forkyard.core.records import digest
from forkyard.core.text import encodable, redact, shorten
from forkyard.processes.forks import ForkServer
from forkyard.worlds.thinkingbox.dataset import TaskScript
from forkyard.worlds.thinkingbox.rows import differences
from forkyard.worlds.thinkingbox.servers import ServerSession

_MAX_RUNS = 32
_ACCEPTED_NO = "The answer was no, which the test accepts. "


@dataclass
class Questions:
    """One grading's questions. Those that nobody can answer are guessed, with yes first."""

    judge: Judge | None
    response: str
    checks: dict[str, Check] = field(default_factory=dict)
    guesses: dict[str, bool] = field(default_factory=dict)

    async def ask(self, question: str, text: str) -> tuple[bool, str]:
        # A regrade remembers answers by their question, so it must name any text besides the final reply.
        subject = encodable(question if text == self.response else f"{question} (record {digest(text)[:8]})")
        if subject not in self.checks:
            unasked = Check(kind="rubric", subject=subject, passed=None)
            check = await self.judge.ask(subject, encodable(text)) if self.judge else unasked
            if check.reason.startswith(_ACCEPTED_NO):
                check = check.model_copy(update={"passed": False, "reason": check.reason.removeprefix(_ACCEPTED_NO)})
            self.checks[subject] = check
        check = self.checks[subject]
        answer = self.guesses.setdefault(subject, True) if check.passed is None else check.passed
        return answer, check.reason

    async def complete(self, messages: list[dict[str, Any]]) -> str:
        prompt = [Message(role=message["role"], content=encodable(message["content"])) for message in messages]
        reply = await self.judge.complete(prompt) if self.judge else None
        if reply is not None:
            return reply
        subject = f"{shorten(prompt[-1].content, 120)} (prompt {digest(messages)[:8]})"
        self.checks[subject] = Check(kind="rubric", subject=subject, passed=None)
        return "Yes" if self.guesses.setdefault(subject, True) else "No"

    def guess_again(self) -> bool:
        """Move to the next combination of guesses, depth first. False when all have been tried."""
        while self.guesses:
            subject, guess = self.guesses.popitem()
            if guess:
                self.guesses[subject] = False
                return True
        return False

    def record(self, failed: bool) -> list[Check]:
        """Only the test decides, so a no that it accepts must not fail the verdict."""
        return [
            check.model_copy(update={"passed": True, "reason": _ACCEPTED_NO + check.reason})
            if check.passed is False and not failed
            else check
            for check in self.checks.values()
        ]


@dataclass
class ThinkingBoxGrader:
    template: ForkServer
    timeout: float

    async def grade(
        self, script: TaskScript, session: ServerSession, seen: dict[str, Any], judge: Judge | None
    ) -> Verdict:
        if not script.test.code:
            return Verdict(checks=(Check(kind="test", subject="the task has no test code", passed=None),))
        effects = await session.effects()
        job = {
            "file": str(script.file) if script.file.suffix == ".py" else f"{script.file}:{script.test.name}",
            "code": script.test.code,
            "function": script.test.function,
            "fixtures": script.fixtures,
            "context": seen | {"init_result": session.init_results, "session_id": session.id},
            "effects": effects,
        }
        questions = Questions(judge, seen["response"])
        # Without a judge, an attempt fails only if it would whatever the judge said.
        outcome, subject, reason = await self._run(job, session, questions)
        for runs in range(1, _MAX_RUNS + 1):
            if outcome == "pass" or not questions.guess_again():
                break
            if runs == _MAX_RUNS:
                outcome = "undecided"
                break
            other = await self._run(job, session, questions)
            if other[0] == "pass":
                outcome, subject, reason = other
        reason = redact(reason, os.environ)
        if outcome == "error":
            raise AttemptError(f"the test raised an exception that is not an assertion:\n{reason}")
        passed = None if outcome == "undecided" else outcome == "pass"
        check = Check(kind="test", subject=encodable(subject), passed=passed, reason=reason)
        rows = [row for text in effects.values() for row in differences(text)] if passed is False else []
        return Verdict(differences=tuple(rows), checks=(check, *questions.record(failed=passed is False)))

    async def _run(self, job: object, session: ServerSession, questions: Questions) -> tuple[str, str, str]:
        """The time limit is on the test's own work, not on the judge's."""
        left = self.timeout
        message = job
        async with self.template.fork() as link:
            while True:
                started = time.monotonic()
                request = await link.ask(message, max(left, 0), "grading")
                left -= time.monotonic() - started
                match request:
                    case "ask", question, text:
                        message = await questions.ask(question, text)
                    case "complete", messages:
                        message = await questions.complete(messages)
                    case "call", server, tool, arguments:
                        if server not in session.servers:
                            raise AttemptError(f"the test calls the server {server!r}, which its scenario lacks")
                        message = (await session.servers[server].call(tool, arguments))[0]
                    case "end", outcome, subject, reason:
                        return outcome, subject, reason
