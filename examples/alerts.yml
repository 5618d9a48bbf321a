# Prometheus alert rules, for a scrape job named "dispatcher".
# None fires because a customer's endpoint is down.
groups:
  - name: dispatcher
    rules:
      - alert: DispatcherDown
        expr: up{job="dispatcher"} == 0 or absent(up{job="dispatcher"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No webhooks are being sent. See `systemctl status dispatcher`.

      - alert: DispatcherUnhealthy
        expr: dispatcher_healthy == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: The dispatcher has a problem. `dispatcher status` gives the cure.

      - alert: DispatcherOutboxLagging
        expr: dispatcher_outbox_lag_seconds > 60
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Events wait in the outbox for over a minute. Run `dispatcher doctor`.

      - alert: DispatcherRowsVanished
        expr: increase(dispatcher_rows_vanished_total[15m]) > 0
        labels: {severity: page}
        annotations:
          summary: Outbox rows were deleted before they were read. Check the app's trimming.

      - alert: DispatcherRowsRejected
        expr: increase(dispatcher_rows_rejected_total[15m]) > 0
        labels: {severity: ticket}
        annotations:
          summary: The app writes invalid rows. See `dispatcher event list --status rejected`.

      - alert: DispatcherOverloaded
        expr: dispatcher_event_loop_lag_seconds > 0.5
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: The daemon is short of CPU or memory.

      - alert: DispatcherDiskFilling
        expr: dispatcher_disk_free_bytes < 512 * 2^20 or predict_linear(dispatcher_disk_free_bytes[6h], 86400) < 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: The disk is nearly full, or will be within a day.

      - alert: DispatcherOutboxUntrimmed
        expr: dispatcher_outbox_trimmable_rows > 1e6
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: Over a million outbox rows can be trimmed.
