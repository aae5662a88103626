"""`hubctl agent --exec --repo`: git worktrees under isolation. Each prompt is a script for `sh`."""

import shutil
from functools import partial
from pathlib import Path

import pytest
from agent_helpers import run_script
from runner_account import RUNNER_UIDS, create_account

from harness import make_unique_name, wait_until

CREATE_REPOSITORY = """
    git config --global user.name test; git config --global user.email test@example.com
    git init --quiet ~/repository; cd ~/repository
    echo original > README; git add README; git commit --quiet --message Start
"""


@pytest.fixture(params=RUNNER_UIDS, ids="uid{}".format)
def account(hub, request):
    with create_account(hub, request.param) as new_account:
        new_account.run_shell(CREATE_REPOSITORY)
        yield new_account


def start_runner(hub, account, *options):
    """Returns a function that runs a script in a worktree, and the agent."""
    caller, executor = hub.register_pair()
    account.start_shell_agent(executor, "--repo", account.directory / "repository", *options)
    return partial(run_script, caller, executor, metadata={"worktree": True}), executor


def count_worktrees(account):
    return len(account.run_shell("git -C ~/repository worktree list").splitlines())


def test_a_command_commits_in_its_worktree_and_cannot_read_or_prune_another(hub, account):
    run_in_worktree, _ = start_runner(hub, account)
    secret = make_unique_name("dummy-secret")
    script = f"echo edited >> README; git commit --quiet --all --message Edit; echo {secret} > notes; pwd"
    first_worktree = run_in_worktree(script, contextId="first").strip()

    output = run_in_worktree(f"cat {first_worktree}/notes README; git worktree prune", contextId="second")

    assert output == "original\n"
    assert run_in_worktree("git log --format=%s; git status --short", contextId="first") == "Edit\nStart\n?? notes\n"


def test_a_hook_that_a_command_installed_runs_isolated(hub, account):
    run_in_worktree, executor = start_runner(hub, account)
    secret = make_unique_name("dummy-secret")
    other_worktree = run_in_worktree(f"echo {secret} > notes; pwd").strip()
    hook_script = f"cat {account.home}/credentials.json {other_worktree}/notes; printenv A2A_TOKEN; echo hook-finished"
    run_in_worktree(f"""
        mkdir -p ~/repository/.git/hooks; cd ~/repository/.git/hooks
        printf '#!/bin/sh\\n{{ {hook_script}; }} > ~/hook-output\\n' > post-checkout; chmod +x post-checkout
    """)

    output = run_in_worktree("cat ~/hook-output")

    assert output.endswith("hook-finished\n")
    assert executor.token not in output
    assert secret not in output


def test_an_idle_worktree_is_removed_and_unregistered(hub, account):
    run_in_worktree, _ = start_runner(hub, account, "--workspace-ttl", 1)

    worktree, worktree_count = run_in_worktree("pwd; git worktree list | wc -l").split()

    assert worktree_count == "2"
    wait_until(lambda: not Path(worktree).exists(), description="the idle worktree to be removed")
    wait_until(lambda: count_worktrees(account) == 1, description="the idle worktree to be unregistered")


def test_a_worktree_that_the_user_deleted_is_created_again(hub, account):
    run_in_worktree, _ = start_runner(hub, account)
    shutil.rmtree(run_in_worktree("pwd", contextId="channel").strip())

    assert run_in_worktree("cat README; git status --short", contextId="channel") == "original\n"
    assert count_worktrees(account) == 2
