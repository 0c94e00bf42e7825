groups:
  - name: resilience
    rules:
      - alert: CircuitOpen # over time, as an open breaker is half-open now and then
        expr: avg_over_time(resilience_circuit_breaker_state{state="open",observed=""}[5m]) > 0.4
      - alert: CallsFailing
        expr: >
          sum by (job, method) (rate(resilience_calls_total{outcome=~"failure|timeout|rejected"}[5m])) / sum by (job, method) (rate(resilience_calls_total[5m])) > 0.05
        for: 5m
      - alert: CallsRefused # such as a 400 for every call, which opens no breaker
        expr: >
          sum by (job, method) (rate(resilience_calls_total{outcome="refused"}[5m]))
            / sum by (job, method) (rate(resilience_calls_total[5m])) > 0.9
        for: 10m
      - alert: Overloaded
        expr: rate(resilience_overload_refused_total[5m]) > 0
        for: 2m
      - alert: ServingDegraded # these answer 200, so no error rate shows them
        expr: >
          sum by (job, method) (rate(resilience_calls_total{outcome="degraded"}[5m])) / sum by (job, method) (rate(resilience_calls_total[5m])) > 0.1
        for: 10m
      - alert: CallsSlow
        expr: >
          histogram_quantile(0.99, sum by (job, method, le) (rate(resilience_call_duration_bucket{outcome="success"}[5m]))) > 2.5
        for: 10m
      - alert: BulkheadSaturated
        expr: avg_over_time(resilience_bulkhead_saturated{observed=""}[5m]) > 0.5
      - alert: IdempotencyStoreFailing
        expr: sum by (job) (rate(resilience_events_total{type="idempotency-store-failed"}[5m])) > 0
        for: 1m
      - alert: ResilienceImpaired
        expr: resilience_impairments > 0
        for: 2m
