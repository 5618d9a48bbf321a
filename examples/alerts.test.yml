# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - input_series: [{series: 'up{job="dispatcher"}', values: 1x9 0x10}]
    interval: 1m
    alert_rule_test:
      - {alertname: DispatcherDown, eval_time: 11m, exp_alerts: []}
      - alertname: DispatcherDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: page, job: dispatcher}
            exp_annotations:
              summary: No webhooks are being sent. See `systemctl status dispatcher`.

  - input_series: [{series: 'dispatcher_healthy', values: 1 0 1 1 0x10}]
    interval: 1m
    alert_rule_test:
      - {alertname: DispatcherUnhealthy, eval_time: 5m, exp_alerts: []}
      - alertname: DispatcherUnhealthy
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: The dispatcher has a problem. `dispatcher status` gives the cure.

  - input_series: [{series: 'dispatcher_outbox_lag_seconds', values: 0x4 70+60x10}]
    interval: 1m
    alert_rule_test:
      - {alertname: DispatcherOutboxLagging, eval_time: 9m, exp_alerts: []}
      - alertname: DispatcherOutboxLagging
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: Events wait in the outbox for over a minute. Run `dispatcher doctor`.

  - input_series: [{series: 'dispatcher_rows_vanished_total', values: 0x9 3x10}]
    interval: 1m
    alert_rule_test:
      - {alertname: DispatcherRowsVanished, eval_time: 9m, exp_alerts: []}
      - alertname: DispatcherRowsVanished
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: Outbox rows were deleted before they were read. Check the app's trimming.

  - input_series: [{series: 'dispatcher_rows_rejected_total', values: 5x19 6x10}]
    interval: 1m
    alert_rule_test:
      - {alertname: DispatcherRowsRejected, eval_time: 19m, exp_alerts: []}
      - alertname: DispatcherRowsRejected
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: The app writes invalid rows. See `dispatcher event list --status rejected`.

  - input_series: [{series: 'dispatcher_event_loop_lag_seconds', values: 0.01x4 2x20}]
    interval: 1m
    alert_rule_test:
      - {alertname: DispatcherOverloaded, eval_time: 14m, exp_alerts: []}
      - alertname: DispatcherOverloaded
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: The daemon is short of CPU or memory.

  - input_series: [{series: 'dispatcher_disk_free_bytes', values: 9e9x59 9e9-3e7x200}]
    interval: 1m
    alert_rule_test:
      - {alertname: DispatcherDiskFilling, eval_time: 59m, exp_alerts: []}
      - alertname: DispatcherDiskFilling
        eval_time: 4h
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: The disk is nearly full, or will be within a day.

  - input_series: [{series: 'dispatcher_outbox_trimmable_rows', values: 9e5x9 2e6x90}]
    interval: 1m
    alert_rule_test:
      - {alertname: DispatcherOutboxUntrimmed, eval_time: 65m, exp_alerts: []}
      - alertname: DispatcherOutboxUntrimmed
        eval_time: 75m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: Over a million outbox rows can be trimmed.
