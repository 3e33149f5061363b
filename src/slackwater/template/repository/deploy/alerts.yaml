# Prometheus rules for `slackwater watch`. Load this with `rule_files`, or make it the `spec` of a PrometheusRule.
# With several stacks, have Prometheus copy the pod label `stack` onto the metrics.
groups:
  - name: slackwater
    rules:
      - alert: SlackwaterNoLeader
        expr: >-
          (group by (stack) (max_over_time(slackwater_leader[1d])) unless on (stack) slackwater_leader == 1)
          or absent(max_over_time(slackwater_leader[1d]))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No watcher leads, so nothing reclaims lent nodes
          description: Look at the pods and their logs. If they cannot be fixed soon, run `slackwater reclaim --all`.
      - alert: SlackwaterReclaimOverdue
        expr: max by (stack, cluster) (slackwater_reclaim_due_seconds) > 90
        labels: {severity: critical}
        annotations:
          summary: A reclaim or a Mid withdrawal in {{ $labels.cluster }} is overdue
          description: The leader's log names the request that fails. `slackwater doctor` checks its permissions.
      - alert: SlackwaterPodsWaiting
        expr: max by (stack, cluster, pool, message) (slackwater_waiting_pods) > 0
        labels: {severity: critical}
        annotations:
          summary: Online pods in {{ $labels.cluster }} have waited for five minutes while nodes are kept for offline work
          description: "The scheduler says: {{ $labels.message }} `slackwater plan` names the pods, and `slackwater reclaim --all` brings every node back."
      - alert: SlackwaterClusterUnreachable
        expr: max by (stack, cluster) (slackwater_cluster_reachable) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No watcher can read {{ $labels.cluster }}, so its lent nodes cannot be reclaimed
          description: Check its API server and the watcher's credentials. If it will not return, run `slackwater forget`.
      - alert: SlackwaterFenceOverdue
        expr: max by (stack, cluster, pool) (slackwater_fence_overdue_seconds) > 300
        labels: {severity: warning}
        annotations:
          summary: A node of the pool {{ $labels.pool }} in {{ $labels.cluster }} is still fenced after its drain's deadline, so no pod can use it
          description: The leader's log names the write that fails. `slackwater pause` takes every fence off.
      - alert: SlackwaterLoansFailing
        expr: max by (stack, cluster, workload) (slackwater_failed_loans) >= 3
        labels: {severity: warning}
        annotations:
          summary: Loans in {{ $labels.cluster }} keep failing for {{ $labels.workload }}
          description: Its pods are moved for nothing, and each try waits longer. The nodes' LoanGivenUp Events say why.
      - alert: SlackwaterMidEvictionOverdue
        expr: max by (stack, cluster, reason) (slackwater_mid_short_nodes) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Nodes in {{ $labels.cluster }} cannot hold their Mid pods, and evictions have not helped
          description: The leader's log names each refused eviction. `slackwater plan` names the nodes, and `slackwater doctor` the pods that are never evicted.
      - alert: SlackwaterMidUnmeasured
        expr: min by (stack, cluster) (slackwater_mid_unmeasured_nodes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Prometheus gives no usage for nodes in {{ $labels.cluster }}, so they offer no Mid and nothing guards their Mid pods
          description: "`slackwater doctor` names the nodes and the missing series. The watcher's log says if it cannot reach Prometheus."
      - alert: SlackwaterCredentialExpiring
        expr: min by (stack, context) (slackwater_credential_expiry_timestamp_seconds) - time() < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: The watcher's credential for {{ $labels.context }} expires within a week, and does not renew
          description: Nothing reclaims there after that. Give it a credential that renews; README.md says how.
      - alert: SlackwaterNotReconciling
        expr: time() - max by (stack) (slackwater_last_success_timestamp_seconds) > 900
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The whole stack is not being reconciled
          description: Reclaims go on. The leader's log, or `slackwater plan`, names the error.
      - alert: SlackwaterDeclarationRejected
        expr: max by (stack) (slackwater_declaration_rejected * slackwater_leader) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The newest commit is broken, violates policy or is older than the last one applied
          description: Only reclaims, Mid withdrawals and failover go on. Fix or revert it in a new commit.
      - alert: SlackwaterDeletionsHeld
        expr: max by (stack) (slackwater_held_deletions) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Objects that git no longer asks for wait for a reviewed apply
          description: "The leader's log says why. Check what `slackwater plan` would delete, and then run `slackwater apply`."
      - alert: SlackwaterStackLocked
        expr: max by (stack) (slackwater_stack_locked * slackwater_leader) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pulumi's stack is locked, so only reclaims and Mid withdrawals go on
          description: The leader's log names who holds the lock. If that run has ended, run `pulumi cancel`.
      - alert: SlackwaterPaused
        expr: max by (stack, cluster) (slackwater_paused) == 1
        for: 24h
        labels: {severity: info}
        annotations:
          summary: Lending in {{ $labels.cluster }} has been paused for a day
          description: "`slackwater plan` says who paused it and why, and `slackwater resume` ends the pause."
