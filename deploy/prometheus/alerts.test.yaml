# promtool test rules deploy/prometheus/alerts.test.yaml
#
# Each alert stays quiet at first, then fires for the series called "bad" and for no other.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: every replica disappears
    interval: 1m
    input_series:
      - { series: 'tollbar_build_info{instance="bad"}', values: 1x5 stale }
    promql_expr_test:
      - expr: &TollbarAbsent count (ALERTS{alertname="TollbarAbsent", alertstate="firing"})
        eval_time: 7m
        exp_samples: []
      - expr: *TollbarAbsent
        eval_time: 9m
        exp_samples: [{ labels: '{}', value: 1 }]

  - name: one replica stops answering
    interval: 1m
    input_series:
      - { series: 'up{job="tollbar", instance="bad"}', values: 0x10 }
      - { series: 'up{job="tollbar", instance="good"}', values: 1x10 }
      - { series: 'up{job="other", instance="other"}', values: 0x10 }
    promql_expr_test:
      - expr: &TollbarReplicaDown count by (instance) (ALERTS{alertname="TollbarReplicaDown", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: *TollbarReplicaDown
        eval_time: 6m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]

  - name: calls fail, which dropped connections do not count as
    interval: 1m
    input_series:
      - { series: 'tollbar_errors_total{instance="bad", kind="no_rules"}', values: 0+600x10 }
      - { series: 'tollbar_errors_total{instance="good", kind="connection"}', values: 0+600x10 }
    promql_expr_test:
      - expr: &TollbarFailingCalls count by (instance) (ALERTS{alertname="TollbarFailingCalls", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: *TollbarFailingCalls
        eval_time: 8m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]

  - name: one decision in ten is slow
    interval: 1m
    input_series:
      - { series: 'tollbar_decision_duration_seconds_bucket{instance="bad", le="0.005"}', values: 0+90x15 }
      - { series: 'tollbar_decision_duration_seconds_bucket{instance="bad", le="0.05"}', values: 0+100x15 }
      - { series: 'tollbar_decision_duration_seconds_bucket{instance="bad", le="+Inf"}', values: 0+100x15 }
      - { series: 'tollbar_decision_duration_seconds_bucket{instance="good", le="0.005"}', values: 0+100x15 }
      - { series: 'tollbar_decision_duration_seconds_bucket{instance="good", le="0.05"}', values: 0+100x15 }
      - { series: 'tollbar_decision_duration_seconds_bucket{instance="good", le="+Inf"}', values: 0+100x15 }
    promql_expr_test:
      - expr: &TollbarSlowDecisions count by (instance) (ALERTS{alertname="TollbarSlowDecisions", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: *TollbarSlowDecisions
        eval_time: 13m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]

  - name: bad rules stay in place, or are corrected at once
    interval: 1m
    input_series:
      - { series: 'tollbar_rules_stale{instance="bad"}', values: 1x10 }
      - { series: 'tollbar_rules_stale{instance="good"}', values: 1x3 0x6 }
    promql_expr_test:
      - expr: &TollbarRulesStale count by (instance) (ALERTS{alertname="TollbarRulesStale", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: *TollbarRulesStale
        eval_time: 6m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]

  - name: the store goes away
    interval: 1m
    input_series:
      - { series: 'tollbar_store_up{instance="bad"}', values: 1 1 0x5 }
      - { series: 'tollbar_store_up{instance="good"}', values: 1x7 }
    promql_expr_test:
      - expr: &TollbarStoreDown count by (instance) (ALERTS{alertname="TollbarStoreDown", alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: *TollbarStoreDown
        eval_time: 4m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]

  - name: the store fails now and then
    interval: 1m
    input_series:
      - { series: 'tollbar_requests_total{instance="bad", result="ok"}', values: 0+1000x15 }
      - { series: 'tollbar_degraded_decisions_total{instance="bad", policy="local"}', values: 0+50x15 }
      - { series: 'tollbar_requests_total{instance="good", result="ok"}', values: 0+1000x15 }
      - { series: 'tollbar_degraded_decisions_total{instance="good", policy="local"}', values: 0+1x15 }
    promql_expr_test:
      - expr: &TollbarStoreUnreliable count by (instance) (ALERTS{alertname="TollbarStoreUnreliable", alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: *TollbarStoreUnreliable
        eval_time: 13m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]

  - name: the script disagrees once
    interval: 1m
    input_series:
      - { series: 'tollbar_store_disagreements_total{instance="bad"}', values: 0x4 1x4 }
      - { series: 'tollbar_store_disagreements_total{instance="good"}', values: 0x9 }
    promql_expr_test:
      - expr: &TollbarStoreDisagrees count by (instance) (ALERTS{alertname="TollbarStoreDisagrees", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: *TollbarStoreDisagrees
        eval_time: 6m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]

  - name: the store evicts keys, or did so long ago
    interval: 1m
    input_series:
      - { series: 'tollbar_store_evicted_keys_total{job="bad"}', values: 0x4 30x4 }
      - { series: 'tollbar_store_evicted_keys_total{job="good"}', values: 30x9 }
    promql_expr_test:
      - expr: &TollbarStoreEvicting count by (job) (ALERTS{alertname="TollbarStoreEvicting", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: *TollbarStoreEvicting
        eval_time: 6m
        exp_samples: [{ labels: '{job="bad"}', value: 1 }]

  - name: the store's policy allows evictions
    interval: 1m
    input_series:
      - { series: 'tollbar_store_can_evict{job="bad"}', values: 1x20 }
      - { series: 'tollbar_store_can_evict{job="good"}', values: 0x20 }
    promql_expr_test:
      - expr: &TollbarStoreCanEvict count by (job) (ALERTS{alertname="TollbarStoreCanEvict", alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: *TollbarStoreCanEvict
        eval_time: 16m
        exp_samples: [{ labels: '{job="bad"}', value: 1 }]

  - name: the table fills
    interval: 1m
    input_series:
      - { series: 'tollbar_keys{instance="bad"}', values: 950x20 }
      - { series: 'tollbar_max_keys{instance="bad"}', values: 1000x20 }
      - { series: 'tollbar_keys{instance="good"}', values: 850x20 }
      - { series: 'tollbar_max_keys{instance="good"}', values: 1000x20 }
    promql_expr_test:
      - expr: &TollbarTableNearlyFull count by (instance) (ALERTS{alertname="TollbarTableNearlyFull", alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: *TollbarTableNearlyFull
        eval_time: 16m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]

  - name: exhausted buckets are evicted, not only idle ones
    interval: 1m
    input_series:
      - { series: 'tollbar_used_evictions_total{instance="bad"}', values: 0x4 3x4 }
      - { series: 'tollbar_evictions_total{instance="good", bucket="other"}', values: 0+500x9 }
    promql_expr_test:
      - expr: &TollbarForgettingUsage count by (instance) (ALERTS{alertname="TollbarForgettingUsage", alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: *TollbarForgettingUsage
        eval_time: 6m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]

  - name: holds are cut short, which a full queue is not
    interval: 1m
    input_series:
      - { series: 'tollbar_refusals_total{rule="bad", reason="deadline"}', values: 0+10x20 }
      - { series: 'tollbar_refusals_total{rule="good", reason="queue_full"}', values: 0+10x20 }
    promql_expr_test:
      - expr: &TollbarCannotHoldCalls count by (rule) (ALERTS{alertname="TollbarCannotHoldCalls", alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: *TollbarCannotHoldCalls
        eval_time: 18m
        exp_samples: [{ labels: '{rule="bad"}', value: 1 }]

  - name: leases keep lapsing, which a small share, a trickle or one crash is not
    interval: 1m
    input_series:
      - { series: 'tollbar_lapsed_leases_total{rule="bad"}', values: 0+10x40 }
      - { series: 'tollbar_decisions_total{rule="bad", result="ok"}', values: 0+100x40 }
      - { series: 'tollbar_lapsed_leases_total{rule="busy"}', values: 0+10x40 }
      - { series: 'tollbar_decisions_total{rule="busy", result="ok"}', values: 0+1000x40 }
      - { series: 'tollbar_lapsed_leases_total{rule="quiet"}', values: 0+0.5x40 }
      - { series: 'tollbar_decisions_total{rule="quiet", result="ok"}', values: 0+1x40 }
      - { series: 'tollbar_lapsed_leases_total{rule="crash"}', values: 0 5000x39 }
      - { series: 'tollbar_decisions_total{rule="crash", result="ok"}', values: 0+100x40 }
    promql_expr_test:
      - expr: &TollbarLeasesLapsing count by (rule) (ALERTS{alertname="TollbarLeasesLapsing", alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: *TollbarLeasesLapsing
        eval_time: 35m
        exp_samples: [{ labels: '{rule="bad"}', value: 1 }]

  - name: snapshots keep failing, or fail once
    interval: 1m
    input_series:
      - { series: 'tollbar_snapshots_total{instance="bad", result="error"}', values: 0+1x25 }
      - { series: 'tollbar_snapshots_total{instance="good", result="error"}', values: 0 1x24 }
    promql_expr_test:
      - expr: &TollbarSnapshotsFailing count by (instance) (ALERTS{alertname="TollbarSnapshotsFailing", alertstate="firing"})
        eval_time: 19m
        exp_samples: []
      - expr: *TollbarSnapshotsFailing
        eval_time: 23m
        exp_samples: [{ labels: '{instance="bad"}', value: 1 }]

  - name: a busy rule refuses most calls, which reports do not count as
    interval: 1m
    input_series:
      - { series: 'tollbar_decisions_total{rule="bad", result="ok"}', values: 0+100x20 }
      - { series: 'tollbar_decisions_total{rule="bad", result="over_limit"}', values: 0+500x20 }
      - { series: 'tollbar_decisions_total{rule="bad", result="report"}', values: 0+600x20 }
      - { series: 'tollbar_decisions_total{rule="quiet", result="report"}', values: 0+600x20 }
      - { series: 'tollbar_decisions_total{rule="good", result="ok"}', values: 0+500x20 }
      - { series: 'tollbar_decisions_total{rule="good", result="over_limit"}', values: 0+100x20 }
      - { series: 'tollbar_decisions_total{rule="quiet", result="over_limit"}', values: 0+5x20 }
    promql_expr_test:
      - expr: &TollbarRuleRefusingMostTraffic count by (rule) (ALERTS{alertname="TollbarRuleRefusingMostTraffic", alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: *TollbarRuleRefusingMostTraffic
        eval_time: 18m
        exp_samples: [{ labels: '{rule="bad"}', value: 1 }]
