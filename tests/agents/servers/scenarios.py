"""Scenarios of the two official-SDK servers, which use no hub code and synchronize with tests through files."""

import asyncio
from collections import Counter
from pathlib import Path

CARD = {
    "name": "Concierge",
    "description": "Books rooms",
    "version": "2.0",
    "default_input_modes": ["text/plain", "application/octet-stream"],
    "default_output_modes": ["text/plain"],
}
SKILL = {"id": "booking", "name": "Booking", "description": "Finds a room", "tags": ["travel"]}
TURN_COUNTS = Counter()


async def run_scenario(context, updater, part_adapter):
    """Runs the scenario that the user input names. `part_adapter` builds and reads the parts of one SDK version."""

    def build_message(text):
        return updater.new_agent_message([part_adapter.build_text_part(text)])

    user_input = context.get_user_input()
    TURN_COUNTS[context.context_id] += 1
    if context.current_task:
        await updater.complete(build_message(f"booked for {user_input}"))
    elif user_input == "book":
        await updater.requires_input(build_message("Which night?"))
    elif user_input == "count":
        await updater.start_work(build_message("counting"))
        await updater.add_artifact([part_adapter.build_text_part("one ")], artifact_id="numbers")
        while not Path("go").exists():
            await asyncio.sleep(0.05)
        await updater.add_artifact(
            [part_adapter.build_text_part("two")], artifact_id="numbers", append=True, last_chunk=True
        )
        await updater.complete()
    elif user_input == "reverse":
        await updater.add_artifact(
            [part_adapter.build_file_part("reversed.bin", part_adapter.get_content(context.message.parts[1])[::-1])]
        )
        await updater.complete()
    elif user_input == "hang":
        await updater.start_work(build_message("hanging"))
        await asyncio.Event().wait()
    elif user_input == "fail":
        await updater.failed(build_message("no rooms left"))
    else:
        await updater.complete(build_message(f"turn {TURN_COUNTS[context.context_id]}"))


async def cancel_task(updater):
    Path("canceled").touch()
    await updater.cancel()
