{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{ include "monitor.labels" . | fromYaml | merge dict .Values.serviceMonitor.labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "monitor.selector" . | nindent 6 }}
  endpoints: [{port: http, path: /metrics, interval: {{ .Values.serviceMonitor.interval }}}]
{{- end }}
