"""Logs contain no credential and no user content, even at level `trace`."""

from urllib.parse import urlsplit

from safety_helpers import PASSWORD, create_active_account, log_in, renew_token, try_login, try_register

from harness import assert_success, build_message, make_unique_name


def test_logs_contain_no_tokens_passwords_or_message_text(make_hub):
    hub = make_hub(RUST_LOG="trace")
    text, incorrect_password, forged_token = (
        make_unique_name("confidential"),
        make_unique_name("wrong-password"),
        make_unique_name("forged-token"),
    )
    user = create_active_account(hub)
    owner_jwt = log_in(hub, user)
    try_login(hub, user, incorrect_password)
    try_register(hub, ownerToken=forged_token)
    caller, executor = hub.register_pair()
    guest = executor.with_token(executor.create_guest_token())

    with hub.stream("/relay/events", params={"token": caller.token}) as timeline, executor.stream_inbox() as inbox:
        task = caller.send(executor, text, metadata={"note": text})
        assert text in inbox.read_event().data
        timeline.read_event()
    uploaded_file = executor.upload(task, text.encode())
    assert caller.get(uploaded_file["url"]).text == text
    executor.update_task(task, "completed", text)
    push_config = {"url": f"{hub.url}/healthz", "token": forged_token}
    configuration = {"returnImmediately": True, "taskPushNotificationConfig": push_config}
    send_result = assert_success(
        guest.call_a2a_method(executor, "SendMessage", {"message": build_message(text), "configuration": configuration})
    )
    executor.update_task(send_result["task"], "failed", text)

    # Error paths are the most likely to log request content.
    hub.get("/relay/events", params={"token": forged_token})
    hub.get("/relay/whoami", forged_token)
    caller.post("/rpc", content=f'{{"params": "{text}'.encode())
    caller.try_send_task(executor, parts=text)
    caller.try_send_task(make_unique_name("nobody"), text)
    caller.send(executor, text, contextId=executor.id)
    renewed_client = renew_token(caller)
    hub.stop()

    secrets = {
        "message text": text,
        "password": PASSWORD,
        "wrong password": incorrect_password,
        "forged token": forged_token,
        "owner JWT": owner_jwt,
        "agent token": caller.token,
        "renewed token": renewed_client.token,
        "user token": caller.user_token,
        "guest token": guest.token,
        "store password": urlsplit(hub.settings["A2A_DATABASE_URL"]).password,
    } | {name: value for name, value in hub.settings.items() if "SECRET" in name or name.endswith("_TOKEN")}
    log_text = hub.read_log()
    assert hub.address in log_text
    leaks = {
        name: next(line for line in log_text.splitlines() if secret in line)[:300]
        for name, secret in secrets.items()
        if secret in log_text
    }
    assert leaks == {}
