# Each alert has a runbook in docs/alerts.md. Route `severity: page` to whoever is on call.
groups:
  - name: canary-monitor
    rules:
      # 1 for each cause of a stop that is acted on: not overridden, not in shadow mode, and not
      # of a run that was finished over 30 minutes ago. It has no label of the pod, so its last
      # value is the newest one, whichever pod gave it.
      - record: experiment_code:canary_stopped:max
        expr: |
          max by (namespace, job, experiment, code) (
            canary_stop_reason
              * ignoring (code, action) group_left canary_action{action="stop"}
              * ignoring (code) group_left () (1 - canary_shadow)
              * ignoring (code) group_left () (1 - min_over_time(canary_finished[30m]))
          )

      # The same, remembered while the monitor is away: its death must not resolve a page.
      - record: experiment_code:canary_stopped:last
        expr: |
          experiment_code:canary_stopped:max
          or (
            last_over_time(experiment_code:canary_stopped:max[24h])
              unless on (namespace, job) canary_monitor_info
          )

      - alert: CanaryBreach
        expr: experiment_code:canary_stopped:last{code=~"breach|limit"} == 1
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.experiment }}: the canary is doing harm ({{ $labels.code }})."
          runbook: docs/alerts.md#canarybreach

      - alert: CanaryBadSplit
        expr: experiment_code:canary_stopped:last{code=~"sample_ratio|crossover|silent_canary|event_volume|missing_values"} == 1
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.experiment }}: stopped for a broken split or log ({{ $labels.code }})."
          runbook: docs/alerts.md#canarybadsplit

      # 1 for each of several canaries that is stopped for a fault while the others go on.
      - record: experiment_arm_code:canary_dropped:max
        expr: |
          max by (namespace, job, experiment, arm, code) (
            canary_arm_stop_reason{code!~"budget|futility|manual"} == 1
              unless on (namespace, job, experiment) (
                canary_action{action="stop"} == 1 or canary_shadow == 1 or canary_finished == 1
              )
          )

      - alert: CanaryDropped
        expr: experiment_arm_code:canary_dropped:max == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.experiment }}: {{ $labels.arm }} is stopped ({{ $labels.code }}), and the others go on."
          runbook: docs/alerts.md#canarydropped

      - alert: CanaryStillServed
        expr: |
          experiment_arm_code:canary_dropped:max == 1
            and on (namespace, job, experiment, arm) increase(canary_arm_events_total[2m]) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.experiment }}: {{ $labels.arm }} is stopped ({{ $labels.code }}), but still has users."
          runbook: docs/alerts.md#canarystillserved

      - alert: CanaryUnwatched
        expr: max by (namespace, job, experiment) (canary_unwatched unless canary_shadow == 1) == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.experiment }}: users are on an unproven canary, and no run watches it."
          runbook: docs/alerts.md#canaryunwatched

      # Only a new state has a run without a name, and that run's stop would have been final.
      - alert: CanaryStopForgotten
        expr: |
          max by (namespace, job, experiment) (canary_run_info{run=""})
            and on (namespace, job, experiment) max_over_time(canary_verdict{verdict="stop"}[24h]) == 1
            and on (namespace, job, experiment) canary_published_share_ratio > 0
            unless on (namespace, job, experiment) (canary_verdict{verdict="stop"} == 1 or canary_shadow == 1)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.experiment }}: the state was lost, and a stopped canary has its share again."
          runbook: docs/alerts.md#canarystopforgotten

      - alert: CanaryHeldBySplit
        expr: |
          max by (namespace, job, experiment, code) (
            canary_reason{code=~"sample_ratio|crossover|silent_canary|event_volume|missing_values"} == 1
              unless on (namespace, job, experiment) (
                canary_verdict{verdict="stop"} == 1 or canary_override == 1 or canary_finished == 1
              )
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.experiment }}: held by a doubtful split or log ({{ $labels.code }})."
          runbook: docs/alerts.md#canaryheldbysplit

      - alert: CanaryStaleData
        expr: |
          max by (namespace, job, experiment) (
            canary_stale == 1
              and (canary_published_share_ratio > 0 or canary_share_ratio > 0)
              unless ignoring (action) canary_action{action="stop"} == 1
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.experiment }}: users are in the canary, but no events arrive."
          runbook: docs/alerts.md#canarystaledata

      - alert: CanaryLag
        expr: max by (namespace, job, experiment) (canary_lagging) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.experiment }}: the monitor is behind its source."
          runbook: docs/alerts.md#canarylag

      - alert: CanaryRejectedEvents
        expr: |
          sum by (namespace, job, experiment) (rate(canary_unreadable_events_total[10m]))
          > 0.01 * (
            sum by (namespace, job, experiment) (rate(canary_unreadable_events_total[10m]))
              + sum by (namespace, job, experiment) (rate(canary_events_total[10m]))
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.experiment }}: over 1% of events cannot be read."
          runbook: docs/alerts.md#canaryrejectedevents

      - alert: CanaryRefusedBatches
        expr: sum by (namespace, job, status) (increase(canary_refused_batches_total[3m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The receiver keeps refusing events with status {{ $labels.status }}."
          runbook: docs/alerts.md#canaryrefusedbatches

      # Every hold but ordinary waiting and those with alerts of their own, so that none is silent.
      - alert: CanaryHeld
        expr: |
          max by (namespace, job, experiment, code) (
            (
              canary_reason{
                code!~"delay|idle|min_duration|min_users|next_stage|no_data|not_calm|open_windows|paused|tied|undecided|warmup",
                code!~"crossover|event_volume|lag|missing_values|sample_ratio|silent_canary|stale"
              } == 1
              or canary_reason{code="no_data"} == 1 and ignoring (code) canary_published_share_ratio > 0
            )
            unless on (namespace, job, experiment) (canary_verdict{verdict!="continue"} == 1 or canary_finished == 1)
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.experiment }}: the rollout cannot go on ({{ $labels.code }})."
          runbook: docs/alerts.md#canaryheld

      - alert: CanaryUndecided
        expr: |
          max by (namespace, job, experiment) (
            canary_action{action="continue"} == 1
              and on (namespace, job, experiment) (canary_published_share_ratio > 0 or canary_share_ratio > 0)
              unless on (namespace, job, experiment) (
                canary_finished == 1 or canary_reason{code=~"idle|min_duration|open_windows"} == 1
              )
          )
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.experiment }}: users have been on an unproven canary for two hours."
          runbook: docs/alerts.md#canaryundecided

      - alert: CanaryContractUnusable
        expr: canary_contract_errors > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A contract cannot be used, so its service's next release would not be watched.
          runbook: docs/alerts.md#canarycontractunusable

      # One monitor of several has gone, or there is none at all.
      - alert: CanaryMonitorAbsent
        expr: |
          (
            max by (namespace, job) (last_over_time(canary_monitor_info[24h]))
              unless on (namespace, job) canary_monitor_info
          )
          or on () absent(canary_monitor_info)
        for: 5m
        labels: {severity: page}
        annotations:
          summary: The canary monitor is not answering, so nothing would stop a harmful canary.
          runbook: docs/alerts.md#canarymonitorabsent
