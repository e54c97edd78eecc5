"""A harness in its sandbox: setting it up, running it on a message, and telling how it ended."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from forkyard.agents.harness.definition import HarnessSetup, file_text, fill
from forkyard.agents.harness.gateway import CLIENT
from forkyard.agents.harness.program import Program
from forkyard.core.errors import AttemptError, ContextOverflow, HarnessQuit, OutOfTime, PermanentError
from forkyard.core.turns import conversation, main_branch
from forkyard.sandbox.sandbox import Workplace
from forkyard.sandbox.spec import CommandResult
from forkyard.wire.proxy.recorder import RecordingProxy

HOME = "/var/tmp/harness"


@dataclass
class HarnessProcess:
    name: str
    program: Program
    setup: HarnessSetup
    recorder: RecordingProxy
    place: Workplace
    address: str
    tools: Sequence[str]
    began: float = field(default_factory=time.monotonic)

    def filled(self, value: Any, message: str = "") -> Any:
        root = f"http://{self.address}"
        key = self.recorder.token
        places = {"root": root, "url": f"{root}/v1", "key": key, "mcp": f"{root}/mcp/{key}", "message": message}
        return fill(
            value, places | {"home": HOME, "workdir": self.place.workdir, "port": root.rpartition(":")[2]}, self.tools
        )

    async def write_files(self) -> None:
        for name, content in self.setup.files.items():
            await self.place.box.write(f"{HOME}/{name}", file_text(name, self.filled(content)))
        await self.place.box.write(f"{HOME}/bin/world", self.filled(CLIENT), 0o755)
        if self.place.user:
            await self.place.box.exec(["chown", "-R", self.place.user, HOME])

    async def run(self, arguments: Sequence[str], message: str, seconds: float) -> str | None:
        """Run the program on a message. Gives its model's last words, or None if the episode ended meanwhile."""
        recorder, place = self.recorder, self.place
        calls = self.recorder.calls
        words = [*arguments, *self.setup.options]
        as_argument = any("<<message>>" in word for word in words)
        filled = self.filled(words, message.replace("\0", ""))
        command = ["sh", "-c", f'PATH=$PATH:{HOME}/bin; exec "$@"', "sh", *self.program.argv, *filled]
        env = {**self.place.env, "HOME": HOME} | self.filled(self.setup.env)
        stdin = b"" if as_argument else message.encode()
        started = time.monotonic()
        running = asyncio.create_task(
            place.box.exec(
                command, cwd=place.workdir, env=env, user=place.user, stdin=stdin, timeout=max(seconds, 0.01)
            )
        )
        ending = asyncio.create_task(recorder.ended.wait())
        try:
            await asyncio.wait([running, ending], return_when=asyncio.FIRST_COMPLETED)
        finally:
            running.cancel()
            ending.cancel()
            await asyncio.wait([running, ending])
        if recorder.ended.is_set():
            return None
        self._raise_for_ending(running.result(), called=recorder.calls > calls, answered=recorder.answered >= started)
        turns = recorder.transcript.turns
        return conversation(turns, main_branch(turns))[1][-1].content if main_branch(turns) else ""

    def _raise_for_ending(self, result: CommandResult, called: bool, answered: bool) -> None:
        """The exit status alone says little: some harnesses give 0 after every call has failed."""
        name, fault = self.name, self.recorder.fault
        said = f"with status {result.exit_code}: {(result.stderr.strip() or result.stdout.strip())[-1500:]}"
        if not self.recorder.calls:
            raise PermanentError(f"{name} never called its model, and ended {said}")
        if isinstance(fault, AttemptError) and called:
            raise fault
        # Time may run out just after the user's next message, so then any earlier answer will do.
        unanswered = self.recorder.answered < self.began if result.timed_out else called and not answered
        silence = self.recorder.silence
        if silence > (time.monotonic() - self.began) / 2 or unanswered:
            ending = "ran out of time" if result.timed_out else f"ended {said}"
            raise AttemptError(f"the model's endpoint gave no reply for {silence:.0f} s, and {name} {ending}")
        if result.timed_out:
            raise OutOfTime
        if isinstance(fault, ContextOverflow):
            raise fault
        if not called:
            raise PermanentError(f"{name} did not call its model on the user's next message, and ended {said}")
        if result.exit_code:
            raise HarnessQuit(f"{name} ended {said}")
