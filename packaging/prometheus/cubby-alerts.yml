groups:
  - name: cubby
    rules:
      - alert: CubbyDown
        expr: up{job="cubby"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Cubby does not answer, or the token has ended"}
      - alert: CubbyCannotStore
        expr: increase(cubby_store_failures_total[10m]) > 0
        labels: {severity: critical}
        annotations: {summary: "cubbyd's database fails: journalctl -u cubbyd CUBBY_EVENT=store_failed"}
      - alert: CubbyFaults
        expr: increase(cubby_faults_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Calls fail inside Cubby: journalctl -u cubbyd CUBBY_EVENT=fault"}
      - alert: CubbyDiskLow
        expr: cubby_host_disk_available_bytes / cubby_host_disk_bytes < 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Under 10% of the disk with Cubby's state is free"}
      - alert: CubbyMemoryLow
        expr: cubby_host_memory_available_bytes / cubby_host_memory_bytes < 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Under 10% of the host's memory is available"}
      - alert: CubbySandboxLost
        expr: increase(cubby_sandbox_events_total{event="lose"}[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.tenant }} has lost a sandbox, with its files"}
      - alert: CubbyTenantNearQuota
        expr: >
          sum without (state) (cubby_sandboxes{state=~"running|paused|stopped"})
          / cubby_quota_sandboxes > 0.9
          or cubby_disk_allowed_bytes / cubby_quota_disk_bytes > 0.9
        for: 15m
        labels: {severity: info}
        annotations: {summary: "{{ $labels.tenant }} holds over 90% of a quota"}
      - alert: CubbyApprovalsWaiting
        expr: cubby_approvals_waiting > 0
        for: 3m
        labels: {severity: info}
        annotations: {summary: "Calls of {{ $labels.tenant }} wait for an approver"}
