"""A scripted executor on the claim and update routes."""

import threading

from harness import build_message, get_text


def build_artifact(text, artifact_id="answer", **fields):
    return {"artifactId": artifact_id, "parts": [{"text": text}], **fields}


def build_updates(message):
    """Returns the updates for the command in `message`. Any other text is echoed."""

    def build_status_update(state, text, **fields):
        return {"state": state, "message": build_message(text, "ROLE_AGENT"), **fields}

    match get_text(message):
        case "ask":
            return [build_status_update("input_required", "Which city?")]
        case "fail":
            return [build_status_update("failed", "Scripted failure")]
        case "direct":
            return [build_status_update("completed", "Direct response", direct=True)]
        case "hang":
            return []
        case "count":
            chunks = [
                build_artifact("one "),
                build_artifact("two ", append=True),
                build_artifact("three", append=True, lastChunk=True),
            ]
            return [*({"artifacts": [chunk]} for chunk in chunks), build_status_update("completed", "Counted")]
        case text:
            return [
                build_status_update("completed", text, artifacts=[{"artifactId": "answer", "parts": message["parts"]}])
            ]


class Worker:
    def __init__(self, agent):
        self._agent = agent
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._process_tasks, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop_event.set()
        self._thread.join()

    def _process_tasks(self):
        while not self._stop_event.is_set():
            for claim in self._agent.claim_tasks(max=10, wait=0.25, leaseSeconds=300):
                for update in build_updates(claim["task"]["history"][-1]):
                    self._agent.update_task(claim["task"], lease=claim["lease"], **update)
