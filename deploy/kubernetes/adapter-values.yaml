# For prometheus-adapter's Helm chart: offers each pod's load to the autoscaler in scaling.yaml.
rules:
  custom:
    - seriesQuery: tubelet_load{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      metricsQuery: max by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[1m]))
