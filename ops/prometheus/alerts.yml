# Every gateway reports the whole mesh, so each sum is over a `max by` the id of the service that counted.
groups:
  - name: baton
    rules:
      - alert: BatonUnreachable
        expr: absent(baton_ready)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gateway can be scraped. Check that one runs, and that Prometheus has its API key.

      - alert: BatonNotReady
        expr: baton_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no pipeline. `baton status` says what is missing."

      - alert: BatonRecoveringOften
        expr: sum by (job, pipeline) (max by (job, pipeline, batcher) (increase(baton_recoveries_total[15m]))) > 2.5
        labels: {severity: warning}
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} keeps failing. Its batcher logs each cause as `epoch ended`."

      - alert: BatonAbandonsRequests
        expr: sum by (job) (max by (job, gateway) (increase(baton_abandoned_requests_total[5m]))) > 0
        labels: {severity: warning}
        annotations:
          summary: Replies were cut short. Gateways log each cause as `request abandoned`.

      - alert: BatonServerErrors
        expr: >-
          sum by (job) (max by (job, gateway, route, status) (rate(baton_http_responses_total{status=~"5.."}[5m])))
          / sum by (job) (max by (job, gateway, route, status) (rate(baton_http_responses_total[5m]))) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of responses are server errors.

      - alert: BatonSlowFirstToken
        expr: >-
          histogram_quantile(0.95, sum by (job, tier, le)
          (max by (job, gateway, tier, le) (rate(baton_first_token_seconds_bucket{tier!="flex"}[5m])))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One {{ $labels.tier }} request in twenty waits over 10 s for its first token. Add a replica."

      - alert: BatonKvCacheFull
        expr: max by (job, pipeline, batcher) (baton_used_pages / baton_pages > 0.9 or baton_used_window_pages / baton_window_pages > 0.9 or baton_used_state_slots / baton_state_slots > 0.8)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Sequences hold most of pipeline {{ $labels.pipeline }}'s KV cache. Raise --kv-memory."
