groups:
  - name: sandgate
    rules:
      - alert: SandgateDown
        expr: absent(sandgate_audit_writable)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica reports. Sandboxes cannot be created or updated.
      - alert: SandgateAuditUnwritable
        expr: sandgate_audit_writable == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The audit log cannot be written, so writes are refused.
      - alert: SandgateAuditGap
        expr: increase(sandgate_audit_lost_records_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Audit records were lost.
      - alert: SandgateTenantsFileBroken
        expr: sandgate_tenants_file_valid == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The tenants file has an error, so changes and revocations do not apply.
      - alert: SandgateOutOfDate
        expr: max without (kind) (sandgate_watch_age_seconds) > 30
        labels: { severity: critical }
        annotations:
          summary: A replica does not hear from the API server, so revocations do not reach it.
      - alert: SandgateNoTenants
        expr: sandgate_tenants == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: There are no tenants. The tenants Secret may be missing, or lack the key tenants.toml.
      - alert: SandgateServerUnusable
        expr: sandgate_server_replicas{state="unusable"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: An OpenSandbox server is down or fails the key check.
      - alert: SandgateCertificateExpiring
        expr: sandgate_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: A certificate expires within 14 days.
      - alert: SandgateNoLeader
        expr: max(sandgate_leader) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: No replica leads, so new tenants are not published and certificates are not renewed.
      - alert: SandgateErrors
        expr: sum(rate(sandgate_requests_total{source="gateway",status=~"5.."}[5m])) / sum(rate(sandgate_requests_total{source="gateway"}[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 5% of gateway requests fail.
      - alert: SandgateWebhookSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(sandgate_request_duration_seconds_bucket{source="webhook"}[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Admission takes over a second.
      - alert: SandgateSaturated
        expr: sum by (limit) (rate(sandgate_limits_hit_total{limit=~"server_share|connections"}[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Requests are refused for lack of capacity.
      - alert: SandgateBoundaryProbed
        expr: sum by (rule) (increase(sandgate_rule_verdicts_total{rule=~"foreign-sandbox|foreign-tenant|tenant-label|caller-tenant|controller-fields|duplicate-id"}[15m])) > 0
        labels: { severity: info }
        annotations:
          summary: Someone reached beyond their tenant. See `sandgate audit query --rule`.
