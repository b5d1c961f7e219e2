# Prometheus alert rules. Scrape every replica of one catalog under one job whose name starts with
# "lakesweep". docs/operations.md says what to do for each alert.
groups:
  - name: lakesweep
    rules:
      - alert: LakesweepDown
        expr: up{job=~"lakesweep.*"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      # A job whose replicas all run with --plan-only needs no leader.
      - alert: LakesweepNoLeader
        expr: >-
          max by (job) (lakesweep_leader or 0 * up{job=~"lakesweep.*"}) == 0
          unless min by (job) (lakesweep_plan_only or 0 * up{job=~"lakesweep.*"}) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No replica leads, so nothing is swept and no lease is recovered

      - alert: LakesweepSeveralLeaders
        expr: sum by (job) (lakesweep_leader) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Several replicas lead, so they do not share one catalog

      - alert: LakesweepProblem
        expr: lakesweep_problem == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has a problem with: {{ $labels.source }}"

      # It goes by the schedule, so it needs no tuning for a weekly sweep or an hourly one.
      - alert: LakesweepOverdue
        expr: >-
          max by (job, target) (time() - lakesweep_next_run_timestamp_seconds) >= 0
          and on (job) max by (job) (lakesweep_running) == 0
          and max by (job, target) (changes(lakesweep_last_success_timestamp_seconds[15m])) == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A sweep of {{ $labels.target }} is due, and none has begun"

      - alert: LakesweepRunsInterrupted
        expr: min by (job) (lakesweep_interrupted_runs) > 3
        labels: { severity: warning }
        annotations:
          summary: Sweeps keep being interrupted

      - alert: LakesweepRunFailed
        expr: max by (job, target) (lakesweep_last_run_status{status="failed"}) == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Sweeps of {{ $labels.target }} keep failing"

      - alert: LakesweepRunRefused
        expr: max by (job, target) (lakesweep_last_run_status{status="refused"}) == 1
        labels: { severity: warning }
        annotations:
          summary: "A guard has refused a deletion in {{ $labels.target }}"

      # These two read times that the catalog stores, so a restart does not begin the wait again.
      - alert: LakesweepHeldBack
        expr: time() - min by (job, target) (lakesweep_held_back_since_timestamp_seconds) > 7 * 86400
        labels: { severity: warning }
        annotations:
          summary: "Garbage in {{ $labels.target }} has been held back for {{ $value | humanizeDuration }}"

      - alert: LakesweepNoJob
        expr: time() - min by (job, target) (lakesweep_no_job_since_timestamp_seconds) > 3 * 86400
        labels: { severity: warning }
        annotations:
          summary: >-
            The job that writes to {{ $labels.target }} has shown no checkpoint for
            {{ $value | humanizeDuration }}

      # A file that was put back shows only until the next run, so this looks back an hour.
      - alert: LakesweepWantedAgain
        expr: max by (job, target) (max_over_time(lakesweep_wanted_again[1h])) > 0
        labels: { severity: critical }
        annotations:
          summary: "Rows or files that were removed from {{ $labels.target }} are needed again"

      - alert: LakesweepStuckItems
        expr: max by (job) (lakesweep_stuck_items) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Files whose recovery keeps failing: {{ $value }}"
