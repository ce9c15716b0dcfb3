# The receivers send nothing: alerts show on Alertmanager's own page. Add your pager and chat here.
route:
  receiver: chat
  group_by: [alertname, experiment]
  routes:
    - matchers: [severity="page"]
      receiver: pager
      group_wait: 0s
receivers:
  - name: pager
  - name: chat
