# Prometheus reads this file as it is. The chart narrows each matcher on `namespace` to its own.
groups:
  - name: sparring
    rules:
      - alert: SparringNoGoodNight
        expr: sparring_line_good_night_age_seconds{namespace=~".*"} > sparring_line_max_age_seconds
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.line }} has had no good run for {{ $value | humanizeDuration }}. See: sparring schedule list"
      - alert: SparringRunFailed
        expr: sparring_line_last_outcome{namespace=~".*", state="failed"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The last run of {{ $labels.line }} failed. See: sparring status {{ $labels.line }}"
      - alert: SparringStalled
        expr: sparring_line_stalled{namespace=~".*"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The gate keeps rejecting the challengers of {{ $labels.line }}."
      - alert: SparringAlarm
        expr: sparring_line_alarm{namespace=~".*"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.line }} has the alarm {{ $labels.kind }}. See: sparring status {{ $labels.line }}"
      - alert: SparringBudgetNearlySpent
        expr: sparring_line_month_accelerator_hours{namespace=~".*"} / sparring_line_budget_accelerator_hours >= 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.line }} has used {{ $value | humanizePercentage }} of this month's accelerator hours."
      - alert: SparringLineUnreadable
        expr: sparring_line_unreadable{namespace=~".*"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.line }} cannot be read. See: sparring verify {{ $labels.line }}"
      - alert: SparringStoreUnreadable
        expr: time() - sparring_store_read_timestamp_seconds{namespace=~".*"} > 900
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The exporter cannot read the store. See its log.
      - alert: SparringExporterDown
        expr: absent(sparring_store_read_timestamp_seconds{namespace=~".*"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Sparring's exporter is not being scraped, so no line is watched.
      # This one needs kube-state-metrics.
      - alert: SparringControllerDown
        expr: kube_deployment_status_replicas_available{namespace=~".*", deployment="sparring-controller"} == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Sparring's controller is down, so a run that cannot start blocks its schedule.
      - alert: SparringLogFailing
        expr: sparring_log_failing{namespace=~".*"} == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "A server of {{ $labels.line }} cannot store its decision log."
