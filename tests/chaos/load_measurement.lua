-- Blocking sends for wrk. Arguments: the delay in ms before every send, and the backoff in ms after a rejection.
local delay_ms, backoff_ms, pending_backoffs, request_count, run_id = 0, 0, 0, 0, os.time()
local text = string.rep("x", 1024)
local threads = {}
completed_count, rejected_count, failed_count = 0, 0, 0

function setup(thread) table.insert(threads, thread) end

function init(args) delay_ms, backoff_ms = tonumber(args[1]), tonumber(args[2]) end

function request()
  request_count = request_count + 1
  local body = '{"message":{"messageId":"m-%d-%d","role":"ROLE_USER","parts":[{"text":"%s"}]}}'
  return wrk.format("POST", nil, nil, body:format(run_id, request_count, text))
end

function response(status, _, body)
  if status == 429 or status == 503 then
    rejected_count, pending_backoffs = rejected_count + 1, pending_backoffs + 1
  elseif body:find("TASK_STATE_COMPLETED", 1, true) then
    completed_count = completed_count + 1
  else
    failed_count = failed_count + 1
  end
end

-- wrk does not identify the connection, so each rejection delays the next request of any connection.
function delay()
  if pending_backoffs == 0 then return delay_ms end
  pending_backoffs = pending_backoffs - 1
  return backoff_ms
end

function done(summary)
  local thread, errors = threads[1], summary.errors
  local error_count = thread:get("failed_count") + errors.connect + errors.read + errors.write + errors.timeout
  print(thread:get("completed_count"), thread:get("rejected_count"), error_count)
end
