{{- $metrics := .Values.metrics }}
{{- $job := printf "%s-metrics" (include "@CHART@.name" .) }}
{{- if or $metrics.service.enabled $metrics.serviceMonitor.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "@CHART@.metadata" (list . "-metrics" dict) | nindent 2 }}
spec:
  selector:
    {{- include "@CHART@.selector" . | nindent 4 }}
  ports:
  - name: metrics
    port: 8080
    targetPort: http
{{- end }}
{{- if $metrics.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "@CHART@.metadata" (list . "" $metrics.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "@CHART@.selector" . | nindent 6 }}
  endpoints:
  - port: metrics
    interval: {{ quote $metrics.serviceMonitor.interval }}
{{- end }}
{{- if $metrics.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "@CHART@.metadata" (list . "" $metrics.prometheusRule.labels) | nindent 2 }}
spec:
  {{- $labels := printf "job=%q,namespace=%q" $job .Release.Namespace }}
  {{- .Files.Get "files/alerts.yaml" | replace "job=\"@NAME@-metrics\"" $labels | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $metrics.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "@CHART@.metadata" (list . "-dashboard" $metrics.dashboard.labels) | nindent 2 }}
data:
  "@CHART@.json": {{ .Files.Get "files/dashboard.json" | replace "\"@NAME@-metrics\"" (quote $job) | toJson }}
{{- end }}
