"""What a test may ask of the judge and the servers. The runner answers, so no key enters this process."""

import json
import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from forkyard.processes.channel import Channel

from .chat import Text


class RunnerChannel:
    """A fork runs one test, and fixtures are built without arguments of ours, so the channel is global."""

    channel: Channel
    _turn = threading.Lock()

    @classmethod
    def request(cls, *request: object) -> Any:
        with cls._turn:
            cls.channel.send(request)
            return cls.channel.receive()


class Judge:
    def __init__(self) -> None:
        self._decisions: list[dict[str, Any]] = []

    def text_yesno(self, text: str, question: str) -> bool:
        return bool(self._ask(text, question)[0])

    text_yesno_legacy = text_yesno

    def text_yesno_with_motivation(self, text: str, question: str) -> dict[str, Any]:
        answer, motivation = self._ask(text, question)
        self._decisions.append({"question": question, "answer": answer, "motivation": motivation})
        return {"answer": answer, "motivation": motivation}

    def drain_decisions(self) -> list[dict[str, Any]]:
        drained = self._decisions
        self._decisions = []
        return drained

    def compare_yesno(self, first: str, second: str, question: str) -> bool:
        pair = {"first message": first, "second message": second}
        return self.text_yesno(json.dumps(pair, ensure_ascii=False, indent=1), question)

    def no_repeat(self, first: str, second_list: Iterable[str]) -> bool:
        question = "Does the first message say again what the second one already says?"
        return not any(self.compare_yesno(first, second, question) for second in second_list)

    def yesno(self, question: str) -> bool:
        return self.evaluate_bool("Decide the question that follows. Your whole reply is yes or no.", question)

    def evaluate_bool(self, system: str, user: str) -> bool:
        """The prompt is the test's own, so the reply is read by ThinkingBox's rule."""
        reply = self._get_text_completion([Text(role="system", content=system), Text(role="user", content=user)])
        words = re.findall(r"[^\s.,;:]+", reply.content.lower())
        return "yes" in words[:1] + words[-1:]

    def _get_text_completion(self, messages: Sequence[Text]) -> Text:
        prompt = [{"role": message.role, "content": message.content} for message in messages]
        return Text(role="assistant", content=RunnerChannel.request("complete", prompt))

    def _ask(self, text: str, question: str) -> Any:
        if not isinstance(text, str):
            raise TypeError(f"the judge reads text, not {type(text).__name__}")
        return RunnerChannel.request("ask", str(question), str(text))


class SessionClientFixture:
    """Reaches any tool of this attempt's servers. There is no proxy, so its address and session are not used."""

    def __init__(self, endpoint: str = "", timeout: float = 120) -> None:
        self.endpoint, self.timeout = endpoint, timeout

    def set_session(self, session_id: str) -> None:
        self.session_id = session_id

    def call_tool(self, server_name: str, tool_name: str, arguments: Mapping[str, Any] | None = None) -> str:
        return str(RunnerChannel.request("call", server_name, tool_name, json.loads(json.dumps(arguments or {}))))

    def call_json_tool(self, server_name: str, tool_name: str, arguments: Mapping[str, Any] | None = None) -> Any:
        return json.loads(self.call_tool(server_name, tool_name, arguments))
