def test_an_out_of_order_step_is_never_acknowledged_without_being_stored(hub):
    """An outage can fail one update of a claim and apply the next. The worker then retries the failed update."""
    caller, executor = hub.register_pair()
    task = caller.send(executor)
    [claim] = executor.claim_tasks()

    def write_step(step):
        chunk = {"artifactId": "out", "append": True, "parts": [{"text": str(step)}]}
        return executor.try_update_task(task, lease=claim["lease"], step=step, artifacts=[chunk]).status_code

    write_step(2)
    assert [write_step(1), write_step(2)] == [200, 200]
    [artifact] = caller.get_task(task)["artifacts"]
    assert "".join(part["text"] for part in artifact["parts"]) == "12"
