#!/usr/bin/env bash
# Runs a temporary hub whose agents, of several owners, exchange tasks, to populate the console.
# `make demo` builds first. BIN_DIR contains a2a-hub and hubctl; LISTEN is the hub's address.
set -euo pipefail

binary_directory=$(cd "${BIN_DIR:-$(dirname "$0")/../target/release}" && pwd)
listen_address=${LISTEN:-127.0.0.1:8123}

# Inherited environment variables could configure real stores or credentials.
unset "${!A2A_@}" "${!AWS_@}" "${!OTEL_@}"

data_directory=$(mktemp -d "${TMPDIR:-/tmp}/a2a-hub-demo.XXXXXX")
# Under root, Postgres runs as another user, which needs search permission on this directory.
chmod 711 "$data_directory"
export A2A_HOME=$data_directory/hubctl
hub_pid=
runner_pids=()

stop_demo() {
  trap '' INT TERM HUP
  set +e
  if [ ${#runner_pids[@]} -gt 0 ]; then
    # A runner drains its tasks after the first signal, and terminates them after the second.
    kill "${runner_pids[@]}" && sleep 0.3
    kill "${runner_pids[@]}"
    wait "${runner_pids[@]}"
  fi
  [ -z "$hub_pid" ] || { kill "$hub_pid"; wait "$hub_pid"; }
  rm -rf "$data_directory"
} 2>/dev/null
trap stop_demo EXIT
trap 'exit 0' INT TERM HUP

run_hubctl() { "$binary_directory/hubctl" "$@" >/dev/null; }
generate_hex() { od -An -N"$1" -tx1 /dev/urandom | tr -d ' \n'; }

exit_if_hub_stopped() {
  kill -0 "$hub_pid" 2>/dev/null && return
  echo "The hub stopped:" >&2
  tail -n 20 "$data_directory/hub.log" >&2
  exit 1
}

start_hub() {
  : >"$data_directory/hub.log"
  "$binary_directory/a2a-hub" up --listen "$listen_address" --data-dir "$data_directory/hub" \
    >>"$data_directory/hub.log" 2>&1 &
  hub_pid=$!
  export A2A_HUB_URL=
  while [ -z "$A2A_HUB_URL" ]; do
    exit_if_hub_stopped
    sleep 0.2
    A2A_HUB_URL=$(sed -n 's/^A2A Hub is running at \([^ ,]*\).*/\1/p' "$data_directory/hub.log")
  done
}

# register_agent OWNER ID NAME SKILL DESCRIPTION EXAMPLE [OPTION...]
register_agent() {
  printf '{"name": "%s", "description": "%s", "provider": {"organization": "%s"}, "skills": [
    {"id": "%s", "description": "%s", "examples": ["%s"]}]}' "$3" "$5" "$1" "$4" "$5" "$6" >"$data_directory/card.json"
  run_hubctl register "$2" --owner "$1" --card "$data_directory/card.json" "${@:7}"
}

# start_runner ID COMMAND
# No command below executes its input or reads a path from it, so the demo can run without user namespaces.
start_runner() {
  "$binary_directory/hubctl" agent --id "$1" --exec "$2" --no-isolation >>"$data_directory/agents.log" 2>&1 &
  runner_pids+=($!)
}

# The agents are shell one-liners. They sleep so that the console shows their tasks in the working state.
# shellcheck disable=SC2016
start_agents() {
  register_agent newsroom editor Editor headline "Turns the start of a draft into a headline." \
    "The harbour reopens on Monday"
  register_agent newsroom reporter Reporter notes "Adds each note to the notebook of its channel." \
    "Call the harbour office"
  register_agent wordworks proofreader Proofreader proofread "Finds repeated words, and fails a draft that has any." \
    "The the ferry leaves at noon"
  register_agent datalab analyst Analyst word-counts "Counts the words of a text and returns the table as a file." \
    "Rain, rain and more rain"
  register_agent datalab archivist Archivist checksum "Archives a text and returns its checksum." "Minutes of Monday"
  register_agent printshop typesetter Typesetter layout \
    "Sets text in narrow columns. It is offline, so its tasks wait." "Page one" --public

  start_runner editor 'echo "Reading the draft" >&2; sleep 2; cut -d " " -f 1-5 | tr "[:lower:]" "[:upper:]"'
  start_runner reporter 'sleep 1; echo "$(cat)" >>notebook.txt; echo "Noted as line $(grep -c "" notebook.txt)."'
  start_runner proofreader 'echo "Checking word by word" >&2; sleep 3; repeated_words=$(tr -s " " "\n" | uniq -id)
    [ -z "$repeated_words" ] || { echo "Repeated: $repeated_words" >&2; exit 1; }; echo "No repeated words."'
  start_runner analyst 'echo "Splitting the text into words" >&2; tr -cs "[:alpha:]" "\n" | sort -f >words; sleep 2
    echo "Counting $(grep -c . words) words" >&2; sleep 3
    uniq -ic words | sort -rn | sed -E "s/^ *([0-9]+) /\1,/" >word-counts.csv; rm words
    echo "The text has $(grep -c . word-counts.csv) different words. The table is attached."'
  start_runner archivist 'sleep 1; echo "Archived with checksum $(cksum | cut -d " " -f 1)."'
}

create_contacts_and_accounts() {
  run_hubctl --as editor allow wordworks --all-agents
  run_hubctl --as proofreader allow newsroom --all-agents
  run_hubctl --as editor allow datalab --all-agents
  run_hubctl --as analyst allow newsroom --all-agents
  # These two grants are not mutual.
  run_hubctl --as typesetter allow newsroom
  run_hubctl --as editor allow weather-desk --only reporter --expires-in 604800

  run_hubctl login newsroom --signup <<<"$password"
  A2A_ADMIN_TOKEN=$admin_token run_hubctl admin approve newsroom
  generate_hex 8 | run_hubctl login bookshop --signup
}

send_tasks() {
  local routes=(editor:proofreader editor:analyst reporter:editor editor:proofreader analyst:reporter reporter:archivist
    editor:analyst proofreader:editor)
  local drafts=(
    "The harbour reopens on Monday after three weeks of repairs to the north pier"
    "Night trains return to the coast line this summer, with two departures a week"
    "The council votes on the the new library budget tonight"
    "Rain keeps the reservoir full, and the hosepipe ban ends early"
    "A market hall from 1904 gets a new roof and forty new stalls"
    "School orchestra wins the regional final for the second year running"
    "Ferry fares stay the same until the end of the year"
  )
  local index route
  for ((index = 0; ; index++)); do
    exit_if_hub_stopped
    route=${routes[index % ${#routes[@]}]}
    # A send fails if the user has revoked an agent or removed a contact; the loop continues.
    TRACEPARENT=00-$(generate_hex 16)-$(generate_hex 8)-01 \
      run_hubctl --as "${route%:*}" send "${route#*:}" "${drafts[index % ${#drafts[@]}]}" --no-wait 2>/dev/null || true
    ((index < ${#routes[@]})) || sleep $((1 + RANDOM % 2))
  done
}

echo "Starting a hub and its agents…"
start_hub
password=$(generate_hex 6)
admin_token=$(sed -n 's/^A2A_ADMIN_TOKEN=//p' "$data_directory/hub/secrets.env")
start_agents
create_contacts_and_accounts

cat <<END

The console is at $A2A_HUB_URL/console/

  User name:    newsroom
  Password:     $password
  Admin token:  $admin_token

Ctrl-C stops the demo and deletes its data.
END
send_tasks
