groups:
  - name: toolgate
    rules:
      - alert: ToolgatePinnedToolWithoutBackend
        # A built-in one only if it has had one lately: an installation may never run the lsp provider.
        expr: >-
          max by (tool, workspace) (toolgate_pinned_tool_up) == 0
          unless max by (tool, workspace)
          (max_over_time(toolgate_pinned_tool_up{tool=~"lsp|web_fetch|web_search"}[7d])) == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.tool }} is pinned, and has no backend."
          description: "`toolgate why {{ $labels.tool }}` says what happened."

      - alert: ToolgateProviderFlapping
        expr: sum by (provider) (increase(toolgate_provider_losses_total[10m])) > 4
        labels: { severity: warning }
        annotations:
          summary: "The provider {{ $labels.provider }} keeps losing its connection."
          description: The console's Availability page has each cause.

      - alert: ToolgateEtcdUnreachable
        expr: toolgate_etcd_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot use etcd."
          description: Calls go on, but new names and takeovers wait.

      - alert: ToolgateNodesNotLinked
        expr: toolgate_peers{state="unlinked"} > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach another node, and lacks its tools."
          description: "`toolgate providers` says why."

      - alert: ToolgateSettingsDiffer
        expr: toolgate_differing_peers > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has other keys, rules, pins or families than another node."
          description: "A key that was removed may still work. `toolgate providers` says what differs."

      - alert: ToolgateAuditLogUnwritable
        expr: toolgate_audit_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot write its audit log."
          description: It refuses calls, unless on_audit_failure says otherwise. Its log has the cause.

      - alert: ToolgateNodeDown
        expr: up{job="toolgate"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus."
          description: It is down, or the admin's key is wrong.
