# Cases for `promtool test rules`. Each alert is quiet at one time, and fires once at another.
rule_files: [../../k8s/chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'sparring_line_good_night_age_seconds{line="go"}', values: 93000+60x60}
      - {series: 'sparring_line_max_age_seconds{line="go"}', values: 93600x60}
      - {series: 'sparring_line_good_night_age_seconds{line="good"}', values: 93000+60x60}
      - {series: 'sparring_line_max_age_seconds{line="good"}', values: 691200x60}
      - {series: 'sparring_line_good_night_age_seconds{line="retired"}', values: 9000000x60}
    alert_rule_test:
      - {alertname: SparringNoGoodNight, eval_time: 12m}
      - alertname: SparringNoGoodNight
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, line: go}
            exp_annotations:
              summary: "go has had no good run for 1d 2h 10m 0s. See: sparring schedule list"
  - interval: 1m
    input_series:
      - {series: 'sparring_line_last_outcome{line="go", state="failed"}', values: 0x5 1x30}
      - {series: 'sparring_line_last_outcome{line="good", state="failed"}', values: 0x40}
      - {series: 'sparring_line_last_outcome{line="good", state="cancelled"}', values: 1x40}
    alert_rule_test:
      - {alertname: SparringRunFailed, eval_time: 5m}
      - alertname: SparringRunFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, line: go, state: failed}
            exp_annotations:
              summary: "The last run of go failed. See: sparring status go"
  - interval: 1m
    input_series:
      - {series: 'sparring_line_stalled{line="go"}', values: 0x5 1x30}
      - {series: 'sparring_line_stalled{line="good"}', values: 0x40}
    alert_rule_test:
      - {alertname: SparringStalled, eval_time: 5m}
      - alertname: SparringStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, line: go}
            exp_annotations:
              summary: "The gate keeps rejecting the challengers of go."
  - interval: 1m
    input_series:
      - {series: 'sparring_line_alarm{line="go", kind="floor"}', values: 1x15 stale}
    alert_rule_test:
      - {alertname: SparringAlarm, eval_time: 17m}
      - alertname: SparringAlarm
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, line: go, kind: floor}
            exp_annotations:
              summary: "go has the alarm floor. See: sparring status go"
  - interval: 1m
    input_series:
      - {series: 'sparring_line_month_accelerator_hours{line="go"}', values: 89x5 95x30}
      - {series: 'sparring_line_budget_accelerator_hours{line="go"}', values: 100x40}
      - {series: 'sparring_line_month_accelerator_hours{line="good"}', values: 500x40}
    alert_rule_test:
      - {alertname: SparringBudgetNearlySpent, eval_time: 5m}
      - alertname: SparringBudgetNearlySpent
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, line: go}
            exp_annotations:
              summary: "go has used 95% of this month's accelerator hours."
  - interval: 1m
    input_series:
      - {series: 'sparring_line_unreadable{line="go"}', values: 0x5 1x30}
    alert_rule_test:
      - {alertname: SparringLineUnreadable, eval_time: 5m}
      - alertname: SparringLineUnreadable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, line: go}
            exp_annotations:
              summary: "go cannot be read. See: sparring verify go"
  - interval: 1m
    input_series:
      - {series: 'sparring_store_read_timestamp_seconds', values: 0+60x30 1800x60}
    alert_rule_test:
      - {alertname: SparringStoreUnreadable, eval_time: 45m}
      - alertname: SparringStoreUnreadable
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "The exporter cannot read the store. See its log."
  - interval: 1m
    input_series:
      - {series: 'sparring_store_read_timestamp_seconds', values: 0+60x20 stale}
    alert_rule_test:
      - {alertname: SparringExporterDown, eval_time: 25m}
      - alertname: SparringExporterDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Sparring's exporter is not being scraped, so no line is watched."
  - interval: 1m
    input_series:
      - {series: 'kube_deployment_status_replicas_available{deployment="sparring-controller"}', values: 1x5 0x3 1x5 0x30}
      - {series: 'kube_deployment_status_replicas_available{deployment="other"}', values: 0x50}
    alert_rule_test:
      - {alertname: SparringControllerDown, eval_time: 20m}
      - alertname: SparringControllerDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, deployment: sparring-controller}
            exp_annotations:
              summary: "Sparring's controller is down, so a run that cannot start blocks its schedule."
  - interval: 1m
    input_series:
      - {series: 'sparring_log_failing{line="go"}', values: 0x5 1x30}
    alert_rule_test:
      - {alertname: SparringLogFailing, eval_time: 10m}
      - alertname: SparringLogFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, line: go}
            exp_annotations:
              summary: "A server of go cannot store its decision log."
