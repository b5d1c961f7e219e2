# Tests of the alert rules, for `promtool test rules`.
rule_files: [alerts.yml]
tests:
  - name: a healthy pair that changes its leader and retries one failed run is quiet
    interval: 1m
    input_series:
      - { series: 'up{job="lakesweep",instance="a"}', values: 1x60 }
      - { series: 'up{job="lakesweep",instance="b"}', values: 1x60 }
      - { series: 'up{job="other",instance="c"}', values: 0x60 }
      - { series: 'lakesweep_leader{job="lakesweep",instance="a"}', values: 1x57 0 0 0 }
      - { series: 'lakesweep_leader{job="lakesweep",instance="b"}', values: 0x58 1 1 }
      - { series: 'lakesweep_next_run_timestamp_seconds{job="lakesweep",target="catalog"}', values: 86400x60 }
      - { series: 'lakesweep_last_success_timestamp_seconds{job="lakesweep",target="catalog"}', values: 1x60 }
      - { series: 'lakesweep_running{job="lakesweep"}', values: 0x60 }
      - { series: 'lakesweep_interrupted_runs{job="lakesweep"}', values: 1x60 }
      - { series: 'lakesweep_last_run_status{job="lakesweep",target="catalog",status="failed"}', values: 0x50 1x9 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 59m, exp_samples: [] }

  - name: a job whose every replica is down has no leader
    interval: 1m
    input_series:
      - { series: 'up{job="lakesweep",instance="a"}', values: 0x60 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="LakesweepDown"}', value: 1 }
          - { labels: '{alertname="LakesweepNoLeader"}', value: 1 }

  - name: a job that only plans needs no leader, but it does not hide a sweeping replica that is down
    interval: 1m
    input_series:
      - { series: 'up{job="lakesweep-trial",instance="a"}', values: 1x60 }
      - { series: 'lakesweep_leader{job="lakesweep-trial",instance="a"}', values: 0x60 }
      - { series: 'lakesweep_plan_only{job="lakesweep-trial",instance="a"}', values: 1x60 }
      - { series: 'up{job="lakesweep",instance="b"}', values: 1x60 }
      - { series: 'lakesweep_leader{job="lakesweep",instance="b"}', values: 0x60 }
      - { series: 'lakesweep_plan_only{job="lakesweep",instance="b"}', values: 1x60 }
      - { series: 'up{job="lakesweep",instance="c"}', values: 0x60 }
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="LakesweepNoLeader",alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{job="lakesweep"}', value: 1 }

  - name: each fault fires its alert once, however many replicas report it
    interval: 1m
    input_series:
      - { series: 'lakesweep_leader{job="lakesweep",instance="a"}', values: 1x60 }
      - { series: 'lakesweep_leader{job="lakesweep",instance="b"}', values: 1x60 }
      - { series: 'lakesweep_problem{job="lakesweep",instance="a",source="etcd"}', values: 1x60 }
      - { series: 'lakesweep_next_run_timestamp_seconds{job="lakesweep",target="catalog"}', values: 60x60 }
      # A target that is swept every minute does not hide one that is overdue.
      - { series: 'lakesweep_next_run_timestamp_seconds{job="lakesweep",target="orders"}', values: 60+60x60 }
      - { series: 'lakesweep_last_success_timestamp_seconds{job="lakesweep",target="orders"}', values: 0+60x60 }
      - { series: 'lakesweep_last_success_timestamp_seconds{job="lakesweep",target="catalog"}', values: 1x60 }
      - { series: 'lakesweep_running{job="lakesweep"}', values: 0x60 }
      - { series: 'lakesweep_interrupted_runs{job="lakesweep"}', values: 4x60 }
      - { series: 'lakesweep_last_run_status{job="lakesweep",target="catalog",status="failed"}', values: 1x60 }
      - { series: 'lakesweep_last_run_status{job="lakesweep",target="catalog",status="refused"}', values: 1x60 }
      - { series: 'lakesweep_stuck_items{job="lakesweep",instance="a"}', values: 2x60 }
      - { series: 'lakesweep_stuck_items{job="lakesweep",instance="b"}', values: 2x60 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - { labels: '{alertname="LakesweepSeveralLeaders"}', value: 1 }
          - { labels: '{alertname="LakesweepProblem"}', value: 1 }
          - { labels: '{alertname="LakesweepOverdue"}', value: 1 }
          - { labels: '{alertname="LakesweepRunsInterrupted"}', value: 1 }
          - { labels: '{alertname="LakesweepRunFailed"}', value: 1 }
          - { labels: '{alertname="LakesweepRunRefused"}', value: 1 }
          - { labels: '{alertname="LakesweepStuckItems"}', value: 1 }

  - name: a target that waits for long fires once, also when another replica takes over
    interval: 1m
    input_series:
      # The test begins at the time 0. `orders` has waited for 8 days by then, and `fresh` for 2.
      - { series: 'lakesweep_held_back_since_timestamp_seconds{job="lakesweep",instance="a",target="orders"}', values: -691200x10 }
      - { series: 'lakesweep_held_back_since_timestamp_seconds{job="lakesweep",instance="b",target="orders"}', values: _x9 -691200x20 }
      - { series: 'lakesweep_held_back_since_timestamp_seconds{job="lakesweep",instance="b",target="fresh"}', values: -172800x60 }
      - { series: 'lakesweep_no_job_since_timestamp_seconds{job="lakesweep",instance="a",target="orders"}', values: -691200x10 }
      - { series: 'lakesweep_no_job_since_timestamp_seconds{job="lakesweep",instance="b",target="orders"}', values: _x9 -691200x20 }
      - { series: 'lakesweep_no_job_since_timestamp_seconds{job="lakesweep",instance="b",target="fresh"}', values: -172800x60 }
    alert_rule_test:
      - alertname: LakesweepHeldBack
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: lakesweep, target: orders, severity: warning }
            exp_annotations: { summary: Garbage in orders has been held back for 8d 0h 10m 0s }
      - alertname: LakesweepNoJob
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: lakesweep, target: orders, severity: warning }
            exp_annotations: { summary: The job that writes to orders has shown no checkpoint for 8d 0h 20m 0s }
    promql_expr_test:
      # The series have ended, because the target was put right or removed.
      - { expr: 'ALERTS', eval_time: 50m, exp_samples: [] }

  - name: something that is wanted again fires at once, and for an hour after it was put back
    interval: 1m
    input_series:
      - { series: 'lakesweep_wanted_again{job="lakesweep",instance="a",target="orders"}', values: 0 2 0x90 }
      - { series: 'lakesweep_wanted_again{job="lakesweep",instance="b",target="orders"}', values: 0 2 0x90 }
      - { series: 'lakesweep_wanted_again{job="lakesweep",instance="a",target="catalog"}', values: 0x90 }
    promql_expr_test:
      - expr: ALERTS
        eval_time: 1m
        exp_samples: &wanted
          - labels: 'ALERTS{alertname="LakesweepWantedAgain",alertstate="firing",job="lakesweep",severity="critical",target="orders"}'
            value: 1
      - { expr: 'ALERTS', eval_time: 55m, exp_samples: *wanted }
      - { expr: 'ALERTS', eval_time: 70m, exp_samples: [] }
