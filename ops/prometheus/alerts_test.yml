# promtool test rules ops/prometheus/alerts_test.yml
rule_files: [alerts.yml]

tests:
  - name: a gateway with no pipeline, and then no gateway
    interval: 1m
    input_series:
      - {series: 'baton_ready{job="baton", instance="a"}', values: 1 0 1 0 0 0 stale}
    alert_rule_test:
      - {alertname: BatonNotReady, eval_time: 3m}
      - {alertname: BatonUnreachable, eval_time: 5m}
      - alertname: BatonNotReady
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: baton, instance: a}
            exp_annotations: {summary: "a has no pipeline. `baton status` says what is missing."}
      - alertname: BatonUnreachable
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No gateway can be scraped. Check that one runs, and that Prometheus has its API key.

  - name: two recoveries that two gateways report are two, and a third fires
    interval: 1m
    input_series:
      - series: 'baton_recoveries_total{job="baton", instance="a", pipeline="main", batcher="x"}'
        values: 0x15 1 2 2 3
      - series: 'baton_recoveries_total{job="baton", instance="b", pipeline="main", batcher="x"}'
        values: 0x15 1 2 2 3
    alert_rule_test:
      - {alertname: BatonRecoveringOften, eval_time: 18m}
      - alertname: BatonRecoveringOften
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: warning, job: baton, pipeline: main}
            exp_annotations: {summary: "Pipeline main keeps failing. Its batcher logs each cause as `epoch ended`."}

  - name: a client's mistakes are not the server's
    interval: 1m
    input_series:
      - {series: 'baton_http_responses_total{job="baton", gateway="g", route="/r", status="400"}', values: 0+60x30}
      - {series: 'baton_http_responses_total{job="baton", gateway="g", route="/r", status="503"}', values: 0x15 0+10x15}
      - {series: 'baton_abandoned_requests_total{job="baton", gateway="g"}', values: 0x15 1x15}
    alert_rule_test:
      - {alertname: BatonServerErrors, eval_time: 15m}
      - {alertname: BatonAbandonsRequests, eval_time: 15m}
      - alertname: BatonAbandonsRequests
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, job: baton}
            exp_annotations: {summary: "Replies were cut short. Gateways log each cause as `request abandoned`."}
      - alertname: BatonServerErrors
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: baton}
            exp_annotations: {summary: Over 5% of responses are server errors.}

  - name: only the flex tier may wait
    interval: 1m
    input_series:
      - {series: 'baton_first_token_seconds_bucket{job="baton", gateway="g", tier="flex", le="30.0"}', values: 0x20}
      - {series: 'baton_first_token_seconds_bucket{job="baton", gateway="g", tier="flex", le="+Inf"}', values: 0+5x20}
      - {series: 'baton_first_token_seconds_bucket{job="baton", gateway="g", tier="fast", le="30.0"}', values: 0x20}
      - {series: 'baton_first_token_seconds_bucket{job="baton", gateway="g", tier="fast", le="+Inf"}', values: 0+5x20}
    alert_rule_test:
      - alertname: BatonSlowFirstToken
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: baton, tier: fast}
            exp_annotations:
              summary: One fast request in twenty waits over 10 s for its first token. Add a replica.

  - name: the KV cache fills
    interval: 1m
    input_series:
      - {series: 'baton_pages{job="baton", pipeline="main", batcher="x"}', values: 100x30}
      - {series: 'baton_used_pages{job="baton", pipeline="main", batcher="x"}', values: 80x14 95x15}
    alert_rule_test:
      - {alertname: BatonKvCacheFull, eval_time: 20m}
      - alertname: BatonKvCacheFull
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning, job: baton, pipeline: main, batcher: x}
            exp_annotations: {summary: "Sequences hold most of pipeline main's KV cache. Raise --kv-memory."}

  - name: the state slots fill while pages are free
    interval: 1m
    input_series:
      - {series: 'baton_pages{job="baton", pipeline="main", batcher="x"}', values: 100x30}
      - {series: 'baton_used_pages{job="baton", pipeline="main", batcher="x"}', values: 10x30}
      - {series: 'baton_state_slots{job="baton", pipeline="main", batcher="x"}', values: 48x30}
      - {series: 'baton_used_state_slots{job="baton", pipeline="main", batcher="x"}', values: 32x14 42x15}
    alert_rule_test:
      - {alertname: BatonKvCacheFull, eval_time: 20m}
      - alertname: BatonKvCacheFull
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning, job: baton, pipeline: main, batcher: x}
            exp_annotations: {summary: "Sequences hold most of pipeline main's KV cache. Raise --kv-memory."}
