rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a breach pages at once, and an override clears it at once
    interval: 1m
    input_series:
      - {series: 'canary_stop_reason{job="m", instance="a", experiment="shop", code="breach"}', values: 0 0 1x58}
      - {series: 'canary_action{job="m", instance="a", experiment="shop", action="stop"}', values: 0 0 1 1 1 0x55}
      - {series: 'canary_shadow{job="m", instance="a", experiment="shop"}', values: 0x60}
      - {series: 'canary_finished{job="m", instance="a", experiment="shop"}', values: 0x60}
      - {series: 'canary_monitor_info{job="m", instance="a"}', values: 1x60}
    alert_rule_test:
      - {eval_time: 1m, alertname: CanaryBreach, exp_alerts: []}
      - eval_time: 2m
        alertname: CanaryBreach
        exp_alerts: &CanaryBreachBreach
          - exp_labels: {severity: page, job: m, experiment: shop, code: breach}
            exp_annotations:
              summary: "shop: the canary is doing harm (breach)."
              runbook: docs/alerts.md#canarybreach
      - {eval_time: 4m, alertname: CanaryBreach, exp_alerts: *CanaryBreachBreach}
      - {eval_time: 5m, alertname: CanaryBreach, exp_alerts: []}
      - {eval_time: 3m, alertname: CanaryBadSplit, exp_alerts: []}

  - name: one of several canaries is stopped, and pages only while it keeps its users
    interval: 1m
    input_series:
      - {series: 'canary_arm_stop_reason{job="m", instance="a", experiment="shop", arm="b", code="breach"}', values: 0 0 1x58}
      - {series: 'canary_arm_stop_reason{job="m", instance="a", experiment="shop", arm="c", code="futility"}', values: 1x60}
      - {series: 'canary_arm_events_total{job="m", instance="a", experiment="shop", arm="b"}', values: 0+100x10 1000x50}
      - {series: 'canary_action{job="m", instance="a", experiment="shop", action="stop"}', values: 0x30 1x30}
    alert_rule_test:
      - {eval_time: 1m, alertname: CanaryDropped, exp_alerts: []}
      - eval_time: 2m
        alertname: CanaryDropped
        exp_alerts:
          - exp_labels: {severity: warning, job: m, experiment: shop, arm: b, code: breach}
            exp_annotations:
              summary: "shop: b is stopped (breach), and the others go on."
              runbook: docs/alerts.md#canarydropped
      - {eval_time: 35m, alertname: CanaryDropped, exp_alerts: []}
      - {eval_time: 5m, alertname: CanaryStillServed, exp_alerts: []}
      - eval_time: 9m
        alertname: CanaryStillServed
        exp_alerts:
          - exp_labels: {severity: page, job: m, experiment: shop, arm: b, code: breach}
            exp_annotations:
              summary: "shop: b is stopped (breach), but still has users."
              runbook: docs/alerts.md#canarystillserved
      - {eval_time: 15m, alertname: CanaryStillServed, exp_alerts: []}

  - name: a limit pages
    interval: 1m
    input_series:
      - {series: 'canary_stop_reason{job="m", instance="a", experiment="shop", code="limit"}', values: 1x60}
      - {series: 'canary_action{job="m", instance="a", experiment="shop", action="stop"}', values: 1x60}
      - {series: 'canary_shadow{job="m", instance="a", experiment="shop"}', values: 0x60}
      - {series: 'canary_finished{job="m", instance="a", experiment="shop"}', values: 0x60}
      - {series: 'canary_monitor_info{job="m", instance="a"}', values: 1x60}
    alert_rule_test:
      - eval_time: 0m
        alertname: CanaryBreach
        exp_alerts: &CanaryBreachLimit
          - exp_labels: {severity: page, job: m, experiment: shop, code: limit}
            exp_annotations:
              summary: "shop: the canary is doing harm (limit)."
              runbook: docs/alerts.md#canarybreach

  - name: a breach outlives the monitor, until another pod says that it is overridden
    interval: 1m
    input_series:
      - {series: 'canary_stop_reason{job="m", instance="a", experiment="shop", code="breach"}', values: 1x2 stale}
      - {series: 'canary_action{job="m", instance="a", experiment="shop", action="stop"}', values: 1x2 stale}
      - {series: 'canary_shadow{job="m", instance="a", experiment="shop"}', values: 0x2 stale}
      - {series: 'canary_finished{job="m", instance="a", experiment="shop"}', values: 0x2 stale}
      - {series: 'canary_monitor_info{job="m", instance="a"}', values: 1x2 stale}
      - {series: 'canary_stop_reason{job="m", instance="b", experiment="shop", code="breach"}', values: _x120 1x9}
      - {series: 'canary_action{job="m", instance="b", experiment="shop", action="stop"}', values: _x120 1 1 0x7}
      - {series: 'canary_shadow{job="m", instance="b", experiment="shop"}', values: _x120 0x9}
      - {series: 'canary_finished{job="m", instance="b", experiment="shop"}', values: _x120 0x9}
      - {series: 'canary_monitor_info{job="m", instance="b"}', values: _x120 1x9}
    alert_rule_test:
      - {eval_time: 3m, alertname: CanaryBreach, exp_alerts: *CanaryBreachBreach}
      - {eval_time: 119m, alertname: CanaryBreach, exp_alerts: *CanaryBreachBreach}
      - {eval_time: 121m, alertname: CanaryBreach, exp_alerts: *CanaryBreachBreach}
      - {eval_time: 122m, alertname: CanaryBreach, exp_alerts: []}
      - {eval_time: 7m, alertname: CanaryMonitorAbsent, exp_alerts: []}
      - eval_time: 8m
        alertname: CanaryMonitorAbsent
        exp_alerts: &CanaryMonitorAbsent
          - exp_labels: {severity: page, job: m}
            exp_annotations:
              summary: "The canary monitor is not answering, so nothing would stop a harmful canary."
              runbook: docs/alerts.md#canarymonitorabsent
      - {eval_time: 119m, alertname: CanaryMonitorAbsent, exp_alerts: *CanaryMonitorAbsent}
      - {eval_time: 120m, alertname: CanaryMonitorAbsent, exp_alerts: []}

  - name: an override outlives the monitor too
    interval: 1m
    input_series:
      - {series: 'canary_stop_reason{job="m", instance="a", experiment="shop", code="breach"}', values: 1x2 stale}
      - {series: 'canary_action{job="m", instance="a", experiment="shop", action="stop"}', values: 1 1 0 stale}
      - {series: 'canary_shadow{job="m", instance="a", experiment="shop"}', values: 0x2 stale}
      - {series: 'canary_finished{job="m", instance="a", experiment="shop"}', values: 0x2 stale}
      - {series: 'canary_monitor_info{job="m", instance="a"}', values: 1x2 stale}
    alert_rule_test:
      - {eval_time: 1m, alertname: CanaryBreach, exp_alerts: *CanaryBreachBreach}
      - {eval_time: 30m, alertname: CanaryBreach, exp_alerts: []}

  - name: retiring the experiment clears it
    interval: 1m
    input_series:
      - {series: 'canary_stop_reason{job="m", instance="a", experiment="shop", code="breach"}', values: 1x2 stale}
      - {series: 'canary_action{job="m", instance="a", experiment="shop", action="stop"}', values: 1x2 stale}
      - {series: 'canary_shadow{job="m", instance="a", experiment="shop"}', values: 0x2 stale}
      - {series: 'canary_finished{job="m", instance="a", experiment="shop"}', values: 0x2 stale}
      - {series: 'canary_monitor_info{job="m", instance="a"}', values: 1x60}
    alert_rule_test:
      - {eval_time: 2m, alertname: CanaryBreach, exp_alerts: *CanaryBreachBreach}
      - {eval_time: 3m, alertname: CanaryBreach, exp_alerts: []}

  - name: a run that is finished right after its stop pages for 30 minutes
    interval: 1m
    input_series:
      - {series: 'canary_stop_reason{job="m", instance="a", experiment="shop", code="breach"}', values: 0 1x59}
      - {series: 'canary_action{job="m", instance="a", experiment="shop", action="stop"}', values: 0 1x59}
      - {series: 'canary_shadow{job="m", instance="a", experiment="shop"}', values: 0x60}
      - {series: 'canary_finished{job="m", instance="a", experiment="shop"}', values: 0 1x59}
      - {series: 'canary_monitor_info{job="m", instance="a"}', values: 1x60}
    alert_rule_test:
      - {eval_time: 1m, alertname: CanaryBreach, exp_alerts: *CanaryBreachBreach}
      - {eval_time: 29m, alertname: CanaryBreach, exp_alerts: *CanaryBreachBreach}
      - {eval_time: 32m, alertname: CanaryBreach, exp_alerts: []}

  - name: shadow mode pages no one
    interval: 1m
    input_series:
      - {series: 'canary_stop_reason{job="m", instance="a", experiment="shop", code="breach"}', values: 1x60}
      - {series: 'canary_action{job="m", instance="a", experiment="shop", action="stop"}', values: 1x60}
      - {series: 'canary_shadow{job="m", instance="a", experiment="shop"}', values: 1x60}
      - {series: 'canary_finished{job="m", instance="a", experiment="shop"}', values: 0x60}
      - {series: 'canary_monitor_info{job="m", instance="a"}', values: 1x60}
    alert_rule_test:
      - {eval_time: 20m, alertname: CanaryBreach, exp_alerts: []}

  - name: budget, futility and a manual stop page no one
    interval: 1m
    input_series:
      - {series: 'canary_stop_reason{job="m", instance="a", experiment="shop", code="budget"}', values: 1x60}
      - {series: 'canary_action{job="m", instance="a", experiment="shop", action="stop"}', values: 1x60}
      - {series: 'canary_shadow{job="m", instance="a", experiment="shop"}', values: 0x60}
      - {series: 'canary_finished{job="m", instance="a", experiment="shop"}', values: 0x60}
      - {series: 'canary_monitor_info{job="m", instance="a"}', values: 1x60}
      - {series: 'canary_stop_reason{job="m", instance="a", experiment="shop", code="futility"}', values: 1x60}
      - {series: 'canary_stop_reason{job="m", instance="a", experiment="shop", code="manual"}', values: 1x60}
    promql_expr_test:
      - {eval_time: 30m, expr: ALERTS, exp_samples: []}

  - name: a stop for a bad split pages
    interval: 1m
    input_series:
      - {series: 'canary_stop_reason{job="m", instance="a", experiment="shop", code="crossover"}', values: 0 0 1x58}
      - {series: 'canary_action{job="m", instance="a", experiment="shop", action="stop"}', values: 0 0 1x58}
      - {series: 'canary_shadow{job="m", instance="a", experiment="shop"}', values: 0x60}
      - {series: 'canary_finished{job="m", instance="a", experiment="shop"}', values: 0x60}
      - {series: 'canary_monitor_info{job="m", instance="a"}', values: 1x60}
      - {series: 'canary_reason{job="m", instance="a", experiment="shop", code="crossover"}', values: 0 0 1x58}
      - {series: 'canary_verdict{job="m", instance="a", experiment="shop", verdict="stop"}', values: 0 0 1x58}
    alert_rule_test:
      - {eval_time: 1m, alertname: CanaryBadSplit, exp_alerts: []}
      - eval_time: 2m
        alertname: CanaryBadSplit
        exp_alerts: &CanaryBadSplitCrossover
          - exp_labels: {severity: page, job: m, experiment: shop, code: crossover}
            exp_annotations:
              summary: "shop: stopped for a broken split or log (crossover)."
              runbook: docs/alerts.md#canarybadsplit
      - {eval_time: 2m, alertname: CanaryBreach, exp_alerts: []}
      - {eval_time: 20m, alertname: CanaryHeldBySplit, exp_alerts: []}

  - name: a split that only holds warns
    interval: 1m
    input_series:
      - {series: 'canary_stop_reason{job="m", instance="a", experiment="shop", code="sample_ratio"}', values: 0x60}
      - {series: 'canary_action{job="m", instance="a", experiment="shop", action="stop"}', values: 0x60}
      - {series: 'canary_shadow{job="m", instance="a", experiment="shop"}', values: 0x60}
      - {series: 'canary_finished{job="m", instance="a", experiment="shop"}', values: 0x60}
      - {series: 'canary_monitor_info{job="m", instance="a"}', values: 1x60}
      - {series: 'canary_reason{job="m", instance="a", experiment="shop", code="sample_ratio"}', values: 1x60}
      - {series: 'canary_verdict{job="m", instance="a", experiment="shop", verdict="stop"}', values: 0x60}
    alert_rule_test:
      - {eval_time: 9m, alertname: CanaryHeldBySplit, exp_alerts: []}
      - eval_time: 10m
        alertname: CanaryHeldBySplit
        exp_alerts: &CanaryHeldBySplitSampleRatio
          - exp_labels: {severity: warning, job: m, experiment: shop, code: sample_ratio}
            exp_annotations:
              summary: "shop: held by a doubtful split or log (sample_ratio)."
              runbook: docs/alerts.md#canaryheldbysplit
      - {eval_time: 10m, alertname: CanaryBadSplit, exp_alerts: []}

  - name: stale data warns only while users are in the canary
    interval: 1m
    input_series:
      - {series: 'canary_stale{job="m", instance="a", experiment="shop"}', values: 1x60}
      - {series: 'canary_published_share_ratio{job="m", instance="a", experiment="shop"}', values: 0x19 0.05x19 0x20}
      - {series: 'canary_share_ratio{job="m", instance="a", experiment="shop"}', values: 0x19 0.05x40}
      - {series: 'canary_action{job="m", instance="a", experiment="shop", action="stop"}', values: 0x39 1x20}
    alert_rule_test:
      - {eval_time: 19m, alertname: CanaryStaleData, exp_alerts: []}
      - {eval_time: 29m, alertname: CanaryStaleData, exp_alerts: []}
      - eval_time: 30m
        alertname: CanaryStaleData
        exp_alerts: &CanaryStaleData
          - exp_labels: {severity: warning, job: m, experiment: shop}
            exp_annotations:
              summary: "shop: users are in the canary, but no events arrive."
              runbook: docs/alerts.md#canarystaledata
      - {eval_time: 40m, alertname: CanaryStaleData, exp_alerts: []}

  - name: lasting lag warns, and a short one does not
    interval: 1m
    input_series:
      - {series: 'canary_lagging{job="m", instance="a", experiment="shop"}', values: 1 1 1 0x6 1x9}
    alert_rule_test:
      - {eval_time: 2m, alertname: CanaryLag, exp_alerts: []}
      - {eval_time: 9m, alertname: CanaryLag, exp_alerts: []}
      - eval_time: 15m
        alertname: CanaryLag
        exp_alerts: &CanaryLag
          - exp_labels: {severity: warning, job: m, experiment: shop}
            exp_annotations:
              summary: "shop: the monitor is behind its source."
              runbook: docs/alerts.md#canarylag

  - name: unreadable events warn above 1%
    interval: 1m
    input_series:
      - {series: 'canary_events_total{job="m", instance="a", experiment="shop", arm="control"}', values: 0+900x60}
      - {series: 'canary_events_total{job="m", instance="a", experiment="shop", arm="canary"}', values: 0+100x60}
      - {series: 'canary_unreadable_events_total{job="m", instance="a", experiment="shop"}', values: 0+9x30 300+30x29}
    alert_rule_test:
      - {eval_time: 30m, alertname: CanaryRejectedEvents, exp_alerts: []}
      - eval_time: 45m
        alertname: CanaryRejectedEvents
        exp_alerts: &CanaryRejectedEvents
          - exp_labels: {severity: warning, job: m, experiment: shop}
            exp_annotations:
              summary: "shop: over 1% of events cannot be read."
              runbook: docs/alerts.md#canaryrejectedevents

  - name: nothing readable at all warns
    interval: 1m
    input_series:
      - {series: 'canary_events_total{job="m", instance="a", experiment="shop", arm="control"}', values: 0x60}
      - {series: 'canary_unreadable_events_total{job="m", instance="a", experiment="shop"}', values: 0+5x60}
    alert_rule_test:
      - {eval_time: 10m, alertname: CanaryRejectedEvents, exp_alerts: *CanaryRejectedEvents}

  - name: a hold that needs a person warns until the run is finished
    interval: 1m
    input_series:
      - {series: 'canary_reason{job="m", instance="a", experiment="shop", code="clock"}', values: 1x30}
      - {series: 'canary_reason{job="m", instance="a", experiment="shop", code="paused"}', values: 1x30}
      - {series: 'canary_finished{job="m", instance="a", experiment="shop"}', values: 0x15 1x15}
    alert_rule_test:
      - eval_time: 10m
        alertname: CanaryHeld
        exp_alerts:
          - exp_labels: {severity: warning, job: m, experiment: shop, code: clock}
            exp_annotations:
              summary: "shop: the rollout cannot go on (clock)."
              runbook: docs/alerts.md#canaryheld
      - {eval_time: 20m, alertname: CanaryHeld, exp_alerts: []}

  - name: any hold but ordinary waiting warns, and an idle service does not
    interval: 1m
    input_series:
      - {series: 'canary_reason{job="m", instance="a", experiment="shop", code="no_data"}', values: 1x30}
      - {series: 'canary_reason{job="m", instance="a", experiment="shop", code="min_users"}', values: 1x30}
      - {series: 'canary_reason{job="m", instance="a", experiment="shop", code="tied"}', values: 1x30}
      - {series: 'canary_reason{job="m", instance="a", experiment="idle", code="idle"}', values: 1x30}
      - {series: 'canary_reason{job="m", instance="a", experiment="shop", code="silent_source"}', values: 0x15 1x15}
      - {series: 'canary_published_share_ratio{job="m", instance="a", experiment="shop"}', values: 0x15 1x15}
    alert_rule_test:
      - {eval_time: 10m, alertname: CanaryHeld, exp_alerts: []}
      - eval_time: 25m
        alertname: CanaryHeld
        exp_alerts:
          - exp_labels: {severity: warning, job: m, experiment: shop, code: no_data}
            exp_annotations:
              summary: "shop: the rollout cannot go on (no_data)."
              runbook: docs/alerts.md#canaryheld
          - exp_labels: {severity: warning, job: m, experiment: shop, code: silent_source}
            exp_annotations:
              summary: "shop: the rollout cannot go on (silent_source)."
              runbook: docs/alerts.md#canaryheld

  - name: two hours on an unproven canary warn, unless the contract asks for them
    interval: 1m
    input_series:
      - {series: 'canary_action{job="m", instance="a", experiment="shop", action="continue"}', values: 1x200}
      - {series: 'canary_share_ratio{job="m", instance="a", experiment="shop"}', values: 0.5x200}
      - {series: 'canary_reason{job="m", instance="a", experiment="shop", code="min_duration"}', values: 1x60 0x140}
    alert_rule_test:
      - {eval_time: 170m, alertname: CanaryUndecided, exp_alerts: []}
      - eval_time: 190m
        alertname: CanaryUndecided
        exp_alerts:
          - exp_labels: {severity: warning, job: m, experiment: shop}
            exp_annotations:
              summary: "shop: users have been on an unproven canary for two hours."
              runbook: docs/alerts.md#canaryundecided

  - name: a canary outlasts its run, but not for a slow rollback or in shadow mode
    interval: 1m
    input_series:
      - {series: 'canary_unwatched{job="m", instance="a", experiment="shop"}', values: 1x3 0x6 1x20}
      - {series: 'canary_unwatched{job="m", instance="a", experiment="trial"}', values: 1x30}
      - {series: 'canary_shadow{job="m", instance="a", experiment="trial"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 6m, alertname: CanaryUnwatched, exp_alerts: []}
      - eval_time: 20m
        alertname: CanaryUnwatched
        exp_alerts:
          - exp_labels: {severity: page, job: m, experiment: shop}
            exp_annotations:
              summary: "shop: users are on an unproven canary, and no run watches it."
              runbook: docs/alerts.md#canaryunwatched

  - name: a contract cannot be used
    interval: 1m
    input_series:
      - {series: 'canary_contract_errors{job="m", instance="a"}', values: 0x10 1x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: CanaryContractUnusable, exp_alerts: []}
      - eval_time: 20m
        alertname: CanaryContractUnusable
        exp_alerts:
          - exp_labels: {severity: warning, job: m, instance: a}
            exp_annotations:
              summary: "A contract cannot be used, so its service's next release would not be watched."
              runbook: docs/alerts.md#canarycontractunusable

  - name: one monitor of two is gone
    interval: 1m
    input_series:
      - {series: 'canary_monitor_info{job="m", instance="a"}', values: 1x2 stale}
      - {series: 'canary_monitor_info{job="other"}', values: 1x60}
    alert_rule_test:
      - {eval_time: 2m, alertname: CanaryMonitorAbsent, exp_alerts: []}
      - {eval_time: 10m, alertname: CanaryMonitorAbsent, exp_alerts: *CanaryMonitorAbsent}

  - name: there never was a monitor
    interval: 1m
    input_series:
      - {series: 'up{job="m", instance="a", experiment="shop"}', values: 0x60}
    alert_rule_test:
      - eval_time: 10m
        alertname: CanaryMonitorAbsent
        exp_alerts: &CanaryMonitorAbsentNone
          - exp_labels: {severity: page}
            exp_annotations:
              summary: "The canary monitor is not answering, so nothing would stop a harmful canary."
              runbook: docs/alerts.md#canarymonitorabsent

  - name: a stop that a new state has lost pages, and the next run does not
    interval: 1m
    input_series:
      - {series: 'canary_verdict{job="m", instance="a", experiment="shop", verdict="stop"}', values: 1x9 0x20}
      - {series: 'canary_published_share_ratio{job="m", instance="a", experiment="shop"}', values: 0x4 0.5x25}
      - {series: 'canary_run_info{job="m", instance="a", experiment="shop", contract="c"}', values: 1x19 stale}
      - {series: 'canary_run_info{job="m", instance="a", experiment="shop", contract="c", run="v2"}', values: _x20 1x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: CanaryStopForgotten, exp_alerts: []}
      - eval_time: 13m
        alertname: CanaryStopForgotten
        exp_alerts:
          - exp_labels: {severity: page, job: m, experiment: shop}
            exp_annotations:
              summary: "shop: the state was lost, and a stopped canary has its share again."
              runbook: docs/alerts.md#canarystopforgotten
      - {eval_time: 22m, alertname: CanaryStopForgotten, exp_alerts: []}

  - name: a sender that keeps being refused is told of, and one stray request is not
    interval: 1m
    input_series:
      - {series: 'canary_refused_batches_total{job="m", instance="a", status="401"}', values: 0 1x10 2+12x10}
    alert_rule_test:
      - {eval_time: 7m, alertname: CanaryRefusedBatches, exp_alerts: []}
      - eval_time: 19m
        alertname: CanaryRefusedBatches
        exp_alerts:
          - exp_labels: {severity: warning, job: m, status: "401"}
            exp_annotations:
              summary: The receiver keeps refusing events with status 401.
              runbook: docs/alerts.md#canaryrefusedbatches
