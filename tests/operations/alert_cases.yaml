# For `promtool test rules`. The sample interval is 1 minute. Each case has a `hub` namespace that must alert, and a
# `healthy` one that is near the threshold and must not.
rule_files: [../../helm/a2a-hub/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a service whose replicas all fail or have stale series
    interval: 1m
    input_series:
      - {series: 'up{job="a2a-hub", namespace="hub", component="router", pod="a"}', values: 1x5 0x10}
      - {series: 'up{job="a2a-hub", namespace="hub", component="identity", pod="b"}', values: 1x5 stale}
      - {series: 'up{job="a2a-hub", namespace="healthy", component="router", pod="c"}', values: 1x5 0x10}
      - {series: 'up{job="a2a-hub", namespace="healthy", component="router", pod="d"}', values: 1x16}
      - {series: 'up{job="other", namespace="healthy", component="cache"}', values: 0x16}
    alert_rule_test:
      - {eval_time: 7m, alertname: A2AHubServiceDown}
      - eval_time: 10m
        alertname: A2AHubServiceDown
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hub, component: router}
            exp_annotations: {summary: No replica of router responds., runbook: "docs/runbook.md#a2ahubservicedown"}
          - exp_labels: {severity: critical, namespace: hub, component: identity}
            exp_annotations: {summary: No replica of identity responds., runbook: "docs/runbook.md#a2ahubservicedown"}

  - name: 5xx responses count; 4xx responses and probes do not
    interval: 1m
    input_series:
      - {series: 'http_server_request_duration_seconds_count{job="a2a-hub", namespace="hub", http_route="/rpc", http_response_status_code="200"}', values: 0+90x20}
      - {series: 'http_server_request_duration_seconds_count{job="a2a-hub", namespace="hub", http_route="/rpc", http_response_status_code="503"}', values: 0+10x20}
      - {series: 'http_server_request_duration_seconds_count{job="a2a-hub", namespace="hub", http_route="/healthz", http_response_status_code="200"}', values: 0+900x20}
      - {series: 'http_server_request_duration_seconds_count{job="a2a-hub", namespace="healthy", http_route="/rpc", http_response_status_code="429"}', values: 0+96x20}
      - {series: 'http_server_request_duration_seconds_count{job="a2a-hub", namespace="healthy", http_route="/rpc", http_response_status_code="503"}', values: 0+4x20}
      - {series: 'http_server_request_duration_seconds_count{job="a2a-hub", namespace="healthy", http_route="/readyz", http_response_status_code="503"}', values: 0+90x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: A2AHubRequestsFailing}
      - eval_time: 15m
        alertname: A2AHubRequestsFailing
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hub}
            exp_annotations:
              summary: The gateway responds to 10% of requests with a 5xx.
              runbook: docs/runbook.md#a2ahubrequestsfailing

  - name: one failing method is not masked by a high-volume one
    interval: 1m
    input_series:
      - {series: 'rpc_server_call_duration_seconds_count{job="a2a-hub", namespace="hub", component="artifacts", rpc_method="Upload", rpc_response_status_code="UNAVAILABLE"}', values: 0+2x20}
      - {series: 'rpc_server_call_duration_seconds_count{job="a2a-hub", namespace="hub", component="artifacts", rpc_method="Describe", rpc_response_status_code="OK"}', values: 0+900x20}
      - {series: 'rpc_server_call_duration_seconds_count{job="a2a-hub", namespace="healthy", component="router", rpc_method="GetTask", rpc_response_status_code="NOT_FOUND"}', values: 0+900x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: A2AHubCallsFailing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub, component: artifacts}
            exp_annotations:
              summary: A method of artifacts fails 100% of its calls.
              runbook: docs/runbook.md#a2ahubcallsfailing

  - name: slow transactions, and connection pool waits
    interval: 1m
    input_series:
      - {series: 'a2a_write_batch_duration_seconds_bucket{job="a2a-hub", namespace="hub", le="0.5"}', values: 0+50x20}
      - {series: 'a2a_write_batch_duration_seconds_bucket{job="a2a-hub", namespace="hub", le="1"}', values: 0+100x20}
      - {series: 'a2a_write_batch_duration_seconds_bucket{job="a2a-hub", namespace="hub", le="+Inf"}', values: 0+100x20}
      - {series: 'a2a_write_batch_duration_seconds_bucket{job="a2a-hub", namespace="healthy", le="0.5"}', values: 0+95x20}
      - {series: 'a2a_write_batch_duration_seconds_bucket{job="a2a-hub", namespace="healthy", le="1"}', values: 0+100x20}
      - {series: 'a2a_write_batch_duration_seconds_bucket{job="a2a-hub", namespace="healthy", le="+Inf"}', values: 0+100x20}
      - {series: 'db_client_connection_wait_time_seconds_bucket{job="a2a-hub", namespace="hub", component="router", db_client_connection_pool_name="reads", le="0.25"}', values: 0+50x20}
      - {series: 'db_client_connection_wait_time_seconds_bucket{job="a2a-hub", namespace="hub", component="router", db_client_connection_pool_name="reads", le="0.5"}', values: 0+100x20}
      - {series: 'db_client_connection_wait_time_seconds_bucket{job="a2a-hub", namespace="hub", component="router", db_client_connection_pool_name="reads", le="+Inf"}', values: 0+100x20}
      - {series: 'db_client_connection_wait_time_seconds_bucket{job="a2a-hub", namespace="healthy", component="router", db_client_connection_pool_name="reads", le="0.25"}', values: 0+95x20}
      - {series: 'db_client_connection_wait_time_seconds_bucket{job="a2a-hub", namespace="healthy", component="router", db_client_connection_pool_name="reads", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: A2AHubWritesSlow
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub}
            exp_annotations:
              summary: The p90 duration of router transactions is 900ms.
              runbook: docs/runbook.md#a2ahubwritesslow
      - eval_time: 15m
        alertname: A2AHubPoolExhausted
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub, component: router, db_client_connection_pool_name: reads}
            exp_annotations:
              summary: Calls to router wait 450ms for a Postgres connection.
              runbook: docs/runbook.md#a2ahubpoolexhausted

  - name: one replica without Redis, but not a short Redis restart; without a namespace, as under Compose
    interval: 1m
    input_series:
      - {series: 'a2a_redis_up{job="a2a-hub", component="router"}', values: 1 0x20}
      - {series: 'a2a_redis_up{job="a2a-hub", component="directory"}', values: 1x21}
      - {series: 'a2a_redis_up{job="a2a-hub", namespace="healthy", component="router"}', values: 1x7 0x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: A2AHubRedisDown
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A replica cannot use Redis, so delivery is slower and rate limits count per replica.
              runbook: docs/runbook.md#a2ahubredisdown

  - name: expired leases alert only if both their count and their ratio are high
    interval: 1m
    input_series:
      - {series: 'a2a_lease_expiries_total{job="a2a-hub", namespace="hub"}', values: 0+2x40}
      - {series: 'a2a_tasks_ended_total{job="a2a-hub", namespace="hub", state="completed"}', values: 0+10x40}
      - {series: 'a2a_lease_expiries_total{job="a2a-hub", namespace="healthy"}', values: 0+2x40}
      - {series: 'a2a_tasks_ended_total{job="a2a-hub", namespace="healthy", state="completed"}', values: 0+30x40}
      - {series: 'a2a_lease_expiries_total{job="a2a-hub", namespace="small"}', values: 0+0.5x40}
      - {series: 'a2a_tasks_ended_total{job="a2a-hub", namespace="small", state="completed"}', values: 0x40}
    alert_rule_test:
      - eval_time: 35m
        alertname: A2AHubLeasesLapsing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub}
            exp_annotations:
              summary: Workers let 30 leases expire in 15 minutes, more than 10% of ended tasks.
              runbook: docs/runbook.md#a2ahubleaseslapsing

  - name: every webhook failing, but not partial failure, nor the retries of one unreachable webhook
    interval: 1m
    input_series:
      - {series: 'a2a_push_attempts_total{job="a2a-hub", namespace="hub", outcome="failed"}', values: 0+5x60}
      - {series: 'a2a_push_attempts_total{job="a2a-hub", namespace="hub", outcome="delivered"}', values: 7x60}
      - {series: 'a2a_push_attempts_total{job="a2a-hub", namespace="healthy", outcome="failed"}', values: 0+5x60}
      - {series: 'a2a_push_attempts_total{job="a2a-hub", namespace="healthy", outcome="delivered"}', values: 0+1x60}
      - {series: 'a2a_push_attempts_total{job="a2a-hub", namespace="small", outcome="failed"}', values: 0 11+0.1x60}
      - {series: 'a2a_push_attempts_total{job="a2a-hub", namespace="small", outcome="delivered"}', values: 0x60}
    alert_rule_test:
      - eval_time: 50m
        alertname: A2AHubPushFailing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub}
            exp_annotations:
              summary: Every webhook call of the last 30 minutes has failed.
              runbook: docs/runbook.md#a2ahubpushfailing

  - name: deliveries that stop, but not an offline agent on a busy or an idle hub
    interval: 1m
    input_series:
      - {series: 'a2a_oldest_waiting_task_age_seconds{job="a2a-hub", namespace="hub"}', values: 0x60 60+60x40}
      - {series: 'a2a_delivery_delay_seconds_count{job="a2a-hub", namespace="hub"}', values: 0+10x60 600x40}
      - {series: 'a2a_oldest_waiting_task_age_seconds{job="a2a-hub", namespace="healthy"}', values: 0+60x100}
      - {series: 'a2a_delivery_delay_seconds_count{job="a2a-hub", namespace="healthy"}', values: 0+10x100}
      - {series: 'a2a_oldest_waiting_task_age_seconds{job="a2a-hub", namespace="small"}', values: 0+60x100}
      - {series: 'a2a_delivery_delay_seconds_count{job="a2a-hub", namespace="small"}', values: 3x100}
    alert_rule_test:
      - {eval_time: 70m, alertname: A2AHubDeliveriesStopped}
      - eval_time: 85m
        alertname: A2AHubDeliveriesStopped
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub}
            exp_annotations:
              summary: Tasks are queued on a previously active hub, but no agent has started one for 15 minutes.
              runbook: docs/runbook.md#a2ahubdeliveriesstopped

  - name: one replica without a writable Postgres, but not a failover
    interval: 1m
    input_series:
      - {series: 'a2a_postgres_up{job="a2a-hub", namespace="hub", component="router", pod="a"}', values: 1x2 0x10}
      - {series: 'a2a_postgres_up{job="a2a-hub", namespace="hub", component="router", pod="b"}', values: 1x13}
      - {series: 'a2a_postgres_up{job="a2a-hub", namespace="healthy", component="router"}', values: 1x4 0 0 1x6}
    alert_rule_test:
      - {eval_time: 4m, alertname: A2AHubPostgresDown}
      - eval_time: 6m
        alertname: A2AHubPostgresDown
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hub, component: router}
            exp_annotations:
              summary: A replica of router has no writable Postgres server.
              runbook: docs/runbook.md#a2ahubpostgresdown

  - name: writes that continue to fail even at a low rate, but not the burst of a failover, nor Redis
    interval: 1m
    input_series:
      - {series: 'a2a_write_failures_total{job="a2a-hub", namespace="hub", store="postgres"}', values: 0 1x2 2x2 3x2 4x2 5x2}
      - {series: 'a2a_write_failures_total{job="a2a-hub", namespace="hub", store="s3"}', values: 0x15}
      - {series: 'a2a_write_failures_total{job="a2a-hub", namespace="healthy", store="postgres"}', values: 0 200 500x13}
      - {series: 'a2a_write_failures_total{job="a2a-hub", namespace="healthy", store="redis"}', values: 0+60x15}
    alert_rule_test:
      - {eval_time: 6m, alertname: A2AHubWritesFailing}
      - eval_time: 8m
        alertname: A2AHubWritesFailing
        exp_alerts:
          - exp_labels: {severity: critical, namespace: hub, store: postgres}
            exp_annotations:
              summary: Writes to postgres are failing. Its disk may be full.
              runbook: docs/runbook.md#a2ahubwritesfailing

  - name: a long queue that grows, but not one that shrinks, nor a short one that two routers report
    interval: 1m
    input_series:
      - {series: 'a2a_queued_tasks{job="a2a-hub", namespace="hub"}', values: 0+100x60}
      - {series: 'a2a_queued_tasks{job="a2a-hub", namespace="healthy"}', values: 0x15 50000-100x45}
      - {series: 'a2a_queued_tasks{job="a2a-hub", namespace="small", pod="a"}', values: 600+5x60}
      - {series: 'a2a_queued_tasks{job="a2a-hub", namespace="small", pod="b"}', values: 600+5x60}
    alert_rule_test:
      - {eval_time: 40m, alertname: A2AHubQueueGrowing}
      - eval_time: 50m
        alertname: A2AHubQueueGrowing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub}
            exp_annotations:
              summary: The queue has grown for 30 minutes, to 5000 tasks.
              runbook: docs/runbook.md#a2ahubqueuegrowing

  - name: sustained throttling across gateways, but not a low rate, nor a burst
    interval: 1m
    input_series:
      - {series: 'a2a_throttled_requests_total{job="a2a-hub", namespace="hub", pod="a"}', values: 0+45x30}
      - {series: 'a2a_throttled_requests_total{job="a2a-hub", namespace="hub", pod="b"}', values: 0+45x30}
      - {series: 'a2a_throttled_requests_total{job="a2a-hub", namespace="healthy"}', values: 0+55x30}
      - {series: 'a2a_throttled_requests_total{job="a2a-hub", namespace="burst"}', values: 0x15 0+9000x15}
    alert_rule_test:
      - eval_time: 25m
        alertname: A2AHubRequestsThrottled
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub}
            exp_annotations:
              summary: The gateways respond to 1.5 requests a second with 429.
              runbook: docs/runbook.md#a2ahubrequeststhrottled

  - name: rapid growth of a large store, but not slow growth, nor that of a small store
    interval: 1m
    input_series:
      - {series: 'a2a_stored_bytes{job="a2a-hub", namespace="hub", kind="database"}', values: 4294967296x359 8589934592x30}
      - {series: 'a2a_stored_bytes{job="a2a-hub", namespace="hub", kind="messages"}', values: 3e9x359 7e9x30}
      - {series: 'a2a_stored_bytes{job="a2a-hub", namespace="hub", kind="files"}', values: 9e9x390}
      - {series: 'a2a_stored_bytes{job="a2a-hub", namespace="healthy", kind="database"}', values: 10e9x359 14e9x30}
      - {series: 'a2a_stored_bytes{job="a2a-hub", namespace="small", kind="database"}', values: 1e7x359 2e9x30}
    alert_rule_test:
      - {eval_time: 370m, alertname: A2AHubStorageGrowing}
      - eval_time: 380m
        alertname: A2AHubStorageGrowing
        exp_alerts:
          - exp_labels: {severity: warning, namespace: hub, kind: database}
            exp_annotations:
              summary: The size of the database has grown by over 50% in 6 hours, to 8GiB.
              runbook: docs/runbook.md#a2ahubstoragegrowing
