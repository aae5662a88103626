# Prometheus rules, for the chart and for Compose. The scrape must add the labels `job="a2a-hub"` and `component`.
# docs/runbook.md has an entry for each alert.
groups:
  - name: a2a-hub
    rules:
      # Compares with the last 24 hours, because a service with no pods has no `up` series.
      - alert: A2AHubServiceDown
        expr: |
          group by (namespace, component) (max_over_time(up{job="a2a-hub"}[1d]))
          unless
          group by (namespace, component) (up{job="a2a-hub"} == 1)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No replica of {{ $labels.component }} responds.
          runbook: docs/runbook.md#a2ahubservicedown

      - alert: A2AHubRequestsFailing
        expr: |
          sum by (namespace) (rate(http_server_request_duration_seconds_count{job="a2a-hub", http_route!~"/(healthz|readyz)", http_response_status_code=~"5.."}[5m]))
          /
          sum by (namespace) (rate(http_server_request_duration_seconds_count{job="a2a-hub", http_route!~"/(healthz|readyz)"}[5m]))
          > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The gateway responds to {{ $value | humanizePercentage }} of requests with a 5xx.
          runbook: docs/runbook.md#a2ahubrequestsfailing

      # Uses the maximum error ratio per method, because periodic polling between services would dominate a total.
      - alert: A2AHubCallsFailing
        expr: |
          max by (namespace, component) (
            sum by (namespace, component, rpc_method) (rate(rpc_server_call_duration_seconds_count{job="a2a-hub", rpc_response_status_code=~"UNAVAILABLE|INTERNAL|UNKNOWN|DATA_LOSS|DEADLINE_EXCEEDED"}[5m]))
            /
            sum by (namespace, component, rpc_method) (rate(rpc_server_call_duration_seconds_count{job="a2a-hub"}[5m]))
          ) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A method of {{ $labels.component }} fails {{ $value | humanizePercentage }} of its calls.
          runbook: docs/runbook.md#a2ahubcallsfailing

      - alert: A2AHubPostgresDown
        expr: min by (namespace, component) (a2a_postgres_up{job="a2a-hub"}) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: A replica of {{ $labels.component }} has no writable Postgres server.
          runbook: docs/runbook.md#a2ahubpostgresdown

      # `for` exceeds the range, so the failures of one failover do not fire it. A2AHubRedisDown covers Redis.
      - alert: A2AHubWritesFailing
        expr: sum by (namespace, store) (increase(a2a_write_failures_total{job="a2a-hub", store!="redis"}[5m])) > 0
        for: 7m
        labels:
          severity: critical
        annotations:
          summary: Writes to {{ $labels.store }} are failing. Its disk may be full.
          runbook: docs/runbook.md#a2ahubwritesfailing

      - alert: A2AHubWritesSlow
        expr: |
          histogram_quantile(0.9, sum by (namespace, le) (rate(a2a_write_batch_duration_seconds_bucket{job="a2a-hub"}[5m])))
          > 0.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The p90 duration of router transactions is {{ $value | humanizeDuration }}.
          runbook: docs/runbook.md#a2ahubwritesslow

      - alert: A2AHubPoolExhausted
        expr: |
          histogram_quantile(0.9, sum by (namespace, component, db_client_connection_pool_name, le) (rate(db_client_connection_wait_time_seconds_bucket{job="a2a-hub"}[5m])))
          > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Calls to {{ $labels.component }} wait {{ $value | humanizeDuration }} for a Postgres connection.
          runbook: docs/runbook.md#a2ahubpoolexhausted

      - alert: A2AHubRedisDown
        expr: min by (namespace) (a2a_redis_up{job="a2a-hub"}) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A replica cannot use Redis, so delivery is slower and rate limits count per replica.
          runbook: docs/runbook.md#a2ahubredisdown

      - alert: A2AHubLeasesLapsing
        expr: |
          sum by (namespace) (increase(a2a_lease_expiries_total{job="a2a-hub"}[15m])) > 10
          and
          sum by (namespace) (increase(a2a_lease_expiries_total{job="a2a-hub"}[15m]))
          > 0.1 * sum by (namespace) (increase(a2a_tasks_ended_total{job="a2a-hub"}[15m]))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Workers let {{ $value | printf "%.0f" }} leases expire in 15 minutes, more than 10% of ended tasks.
          runbook: docs/runbook.md#a2ahubleaseslapsing

      # Some receivers are always unreachable, so only a 100% failure rate indicates a fault in the hub.
      - alert: A2AHubPushFailing
        expr: |
          sum by (namespace) (increase(a2a_push_attempts_total{job="a2a-hub", outcome="failed"}[30m])) > 50
          unless
          sum by (namespace) (increase(a2a_push_attempts_total{job="a2a-hub", outcome="delivered"}[30m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Every webhook call of the last 30 minutes has failed.
          runbook: docs/runbook.md#a2ahubpushfailing

      # Task age alone is not a fault, since the task's agent may be offline.
      - alert: A2AHubDeliveriesStopped
        expr: |
          max by (namespace) (a2a_oldest_waiting_task_age_seconds{job="a2a-hub"}) > 600
          and
          sum by (namespace) (increase(a2a_delivery_delay_seconds_count{job="a2a-hub"}[1h] offset 15m)) > 100
          unless
          sum by (namespace) (increase(a2a_delivery_delay_seconds_count{job="a2a-hub"}[15m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Tasks are queued on a previously active hub, but no agent has started one for 15 minutes.
          runbook: docs/runbook.md#a2ahubdeliveriesstopped

      # Every router reports the hub-wide value, so replicas are combined with `max`.
      - alert: A2AHubQueueGrowing
        expr: |
          max by (namespace) (a2a_queued_tasks{job="a2a-hub"}) > 1000
          and
          max by (namespace) (a2a_queued_tasks{job="a2a-hub"}) > max by (namespace) (a2a_queued_tasks{job="a2a-hub"} offset 15m)
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The queue has grown for 30 minutes, to {{ $value | printf "%.0f" }} tasks.
          runbook: docs/runbook.md#a2ahubqueuegrowing

      - alert: A2AHubRequestsThrottled
        expr: sum by (namespace) (rate(a2a_throttled_requests_total{job="a2a-hub"}[5m])) > 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The gateways respond to {{ $value | humanize }} requests a second with 429.
          runbook: docs/runbook.md#a2ahubrequeststhrottled

      # The hub does not know the capacity of its stores, so this detects only rapid growth.
      - alert: A2AHubStorageGrowing
        expr: |
          max by (namespace, kind) (a2a_stored_bytes{job="a2a-hub", kind=~"database|files"}) > 2 * 1024^3
          and
          max by (namespace, kind) (a2a_stored_bytes{job="a2a-hub"})
          > 1.5 * max by (namespace, kind) (a2a_stored_bytes{job="a2a-hub"} offset 6h)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The size of the {{ $labels.kind }} has grown by over 50% in 6 hours, to {{ $value | humanize1024 }}B.
          runbook: docs/runbook.md#a2ahubstoragegrowing
