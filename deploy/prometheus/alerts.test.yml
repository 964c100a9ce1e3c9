# promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: a healthy gateway raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="gatewayd"}', values: 1 0 1x40}
      - {series: 'gatewayd_incidents_total{severity="attack"}', values: 3x40}
      - {series: 'gatewayd_incidents_total{severity="suspect"}', values: 0+1x40}
      - {series: 'gatewayd_open_incidents{severity="attack"}', values: 0x40}
      - {series: gatewayd_counters_age_seconds, values: 0.2x40}
      - {series: 'gatewayd_link_state{state="up"}', values: 1x40}
      - {series: 'gatewayd_link_state{state="down"}', values: 0x40}
      - {series: 'gatewayd_lost_frames_total{cause="one-way"}', values: 0+9x40}
      - {series: 'gatewayd_faults_total{fault="broker-lost"}', values: 0+1x40}
      - {series: gatewayd_spooled_events, values: 7x20 5 7x20}
      - {series: gatewayd_delayed_events, values: 5x40}
      - {series: gatewayd_model_mismatch, values: 0x40}
      - {series: 'gatewayd_forward_latency_seconds_bucket{le="0.002"}', values: 0+999x40}
      - {series: 'gatewayd_forward_latency_seconds_bucket{le="0.005"}', values: 0+1000x40}
      - {series: 'gatewayd_forward_latency_seconds_bucket{le="+Inf"}', values: 0+1000x40}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[40m])
        eval_time: 40m
        exp_samples: []

  - name: each failure raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="gatewayd"}', values: 0x40}
      - {series: 'gatewayd_incidents_total{instance="over", severity="attack"}', values: 0x37 1x3}
      - {series: 'gatewayd_open_incidents{instance="long", severity="attack"}', values: 1x40}
      - {series: gatewayd_counters_age_seconds, values: 0+60x40}
      - {series: 'gatewayd_link_state{state="bus-off"}', values: 1x40}
      - {series: 'gatewayd_lost_frames_total{cause="overflow"}', values: 0x37 5x3}
      - {series: 'gatewayd_faults_total{fault="spool-full"}', values: 0x37 1x3}
      - {series: gatewayd_spooled_events, values: 2x40}
      - {series: gatewayd_delayed_events, values: 1x40}
      - {series: gatewayd_model_mismatch, values: 1x40}
      - {series: 'gatewayd_forward_latency_seconds_bucket{le="0.002"}', values: 0+900x40}
      - {series: 'gatewayd_forward_latency_seconds_bucket{le="0.005"}', values: 0+1000x40}
      - {series: 'gatewayd_forward_latency_seconds_bucket{le="+Inf"}', values: 0+1000x40}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="GatewayUnderAttack"}', value: 2}
          - {labels: '{alertname="GatewayUnreachable"}', value: 1}
          - {labels: '{alertname="GatewayForwarderStuck"}', value: 1}
          - {labels: '{alertname="GatewayLinkNotUp"}', value: 1}
          - {labels: '{alertname="GatewayLosingFrames"}', value: 1}
          - {labels: '{alertname="GatewayModelMismatch"}', value: 1}
          - {labels: '{alertname="GatewaySlow"}', value: 1}
          - {labels: '{alertname="GatewayFault"}', value: 1}
          - {labels: '{alertname="GatewayEventsUndelivered"}', value: 1}
