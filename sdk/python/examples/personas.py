"""Two personas with different owners: finbot-alice sends numbers, and codey-bob computes their sum and mean."""

import re
import statistics

from a2a_hub import Persona

_NUMBER_PATTERN = re.compile(r"-?\b\d+(?:\.\d+)?\b")


class FinBot(Persona):
    """Requests the average of the numbers in a total, then sends a closing message."""

    def compose_reply(self, question: str, reply: str) -> str | None:
        if not reply:
            return "I do bookkeeping. For sums, ask codey-bob."
        if reply.startswith("The total"):
            number_list, _, _ = reply.removeprefix("The total of ").partition(" is ")
            return f"And the average of {number_list}?"
        if reply.startswith("The average"):
            return "Thanks, that is all."
        return None


class Codey(Persona):
    """Computes the sum or mean of the numbers in a message and its attachments."""

    def compose_reply(self, question: str, reply: str) -> str | None:
        if reply:
            return None
        if question.startswith("Thanks"):
            return "Any time."
        matches = _NUMBER_PATTERN.findall(question)
        if not matches:
            return "Send me some numbers, or a file of them."
        number_list, numbers = ", ".join(matches), [float(match) for match in matches]
        if "average" in question:
            return f"The average of {number_list} is {statistics.fmean(numbers):.10g}."
        return f"The total of {number_list} is {sum(numbers):.10g}."


FINBOT = FinBot(
    pid="finbot-alice",
    owner_user_id="alice",
    name="FinBot",
    description="Does bookkeeping",
    skills=["bookkeeping"],
)
CODEY = Codey(
    pid="codey-bob",
    owner_user_id="bob",
    name="Codey",
    description="Computes sums and averages",
    skills=[{"id": "sums", "name": "Sums", "description": "Totals and averages", "tags": ["arithmetic"]}],
    think_seconds=2,
    progress_steps=["reading the figures", "calculating"],
)
PERSONAS = {persona.pid: persona for persona in (FINBOT, CODEY)}
