groups:
  - name: tollbar
    rules:
      - alert: TollbarAbsent
        expr: absent(tollbar_build_info)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No tollbar is running
          description: Envoy lets every request through, or fails them all with failure_mode_deny.

      - alert: TollbarReplicaDown
        expr: up{job=~".*tollbar.*"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
          description: Check the process and its log.

      - alert: TollbarFailingCalls
        expr: rate(tollbar_errors_total{kind=~"invalid_request|no_rules|store|memory"}[5m]) > 0.1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} answers calls with errors ({{ $labels.kind }})"
          description: Envoy lets these requests through, or fails them with failure_mode_deny.

      - alert: TollbarSlowDecisions
        expr: |
          histogram_quantile(0.99,
            sum by (job, instance, le) (rate(tollbar_decision_duration_seconds_bucket[5m]))) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} takes over 10 ms for 1% of decisions"
          description: Envoy gives up after 20 ms by default. Check store latency and CPU throttling.

      - alert: TollbarRulesStale
        expr: tollbar_rules_stale == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} rejected the latest rules"
          description: The old rules still apply, but a restart would lose them. The log names the error.

      - alert: TollbarStoreDown
        expr: tollbar_store_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot use its store"
          description: Limits follow --on-store-failure until it is back. The log and the admin page name the cause.

      - alert: TollbarStoreUnreliable
        expr: |
          sum by (job, instance) (rate(tollbar_degraded_decisions_total[5m]))
            / sum by (job, instance) (rate(tollbar_requests_total[5m])) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} makes over 1% of decisions without its store"
          description: Limits are not exact meanwhile. The log and the admin page name the cause.

      - alert: TollbarStoreDisagrees
        expr: increase(tollbar_store_disagreements_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} and its store's script reach different verdicts"
          description: Counts may be wrong. Something else writes tollbar's keys, or this is a bug.

      - alert: TollbarStoreEvicting
        expr: sum by (job) (increase(tollbar_store_evicted_keys_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: The store is full and evicts keys
          description: An evicted bucket frees its client. Give the store more memory.

      - alert: TollbarStoreCanEvict
        expr: max by (job) (tollbar_store_can_evict) == 1
        for: 15m
        labels: { severity: info }
        annotations:
          summary: The store would evict buckets if it filled up
          description: Set its maxmemory-policy to noeviction.

      - alert: TollbarTableNearlyFull
        expr: tollbar_keys / tollbar_max_keys > 0.9
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} uses over 90% of --max-keys"
          description: A full table forgets its least used buckets. Raise --max-keys.

      - alert: TollbarForgettingUsage
        expr: increase(tollbar_used_evictions_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} evicts buckets that were in use"
          description: Those clients get a fresh allowance. Raise --max-keys.

      - alert: TollbarCannotHoldCalls
        expr: sum by (job, domain, rule) (rate(tollbar_refusals_total{reason=~"max_held|deadline"}[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Rule {{ $labels.rule }} refuses calls that its queue has room for"
          description: "Raise --max-held or Envoy's timeout, or use pacing: proxy."

      # It waits for two spans of 15 minutes, so that the places lost in one crash of Envoy pass.
      - alert: TollbarLeasesLapsing
        expr: |
          sum by (job, domain, rule) (increase(tollbar_lapsed_leases_total[15m])) > 10
            > 0.05 * sum by (job, domain, rule) (increase(tollbar_decisions_total{result="ok"}[15m]))
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Over 5% of the places of rule {{ $labels.rule }} are never released"
          description: Check that Envoy sends x-tollbar-release, and that lease outlasts the longest request.

      - alert: TollbarSnapshotsFailing
        expr: increase(tollbar_snapshots_total{result="error"}[15m]) > 0
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot write its state file"
          description: A restart would forget recent usage. Check disk space and permissions.

      - alert: TollbarRuleRefusingMostTraffic
        expr: |
          sum by (job, domain, rule) (rate(tollbar_decisions_total{result="over_limit"}[5m]))
            / sum by (job, domain, rule) (rate(tollbar_decisions_total{result!="report"}[5m])) > 0.5
          and sum by (job, domain, rule) (rate(tollbar_decisions_total{result!="report"}[5m])) > 1
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "Rule {{ $labels.rule }} refuses over half of its traffic"
          description: It may be a flood or a limit set too low. The admin page shows who is refused.
