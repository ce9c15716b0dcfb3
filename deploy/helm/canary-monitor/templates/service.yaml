apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "monitor.labels" . | nindent 4 }}
spec:
  selector: {{- include "monitor.selector" . | nindent 4 }}
  ports: [{name: http, port: 9747, targetPort: http}]
