groups:
  - name: gatewayd
    rules:
      - alert: GatewayUnderAttack
        expr: >
          increase(gatewayd_incidents_total{severity="attack"}[5m]) > 0
          or gatewayd_open_incidents{severity="attack"} > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has seen an attack"}

      # A parked vehicle is unreachable too: route this one by whether the ignition should be on.
      - alert: GatewayUnreachable
        expr: up{job="gatewayd"} == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is unreachable"}

      - alert: GatewayForwarderStuck
        expr: gatewayd_counters_age_seconds > 10
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has stopped forwarding"}

      - alert: GatewayLinkNotUp
        expr: gatewayd_link_state{state!="up"} == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.side }} is {{ $labels.state }}"}

      - alert: GatewayModelMismatch
        expr: gatewayd_model_mismatch == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.side }} does not match the model: learned checks are off"

      # The excluded causes are intentional losses.
      - alert: GatewayLosingFrames
        expr: increase(gatewayd_lost_frames_total{cause!~"one-way|echo"}[5m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Frames from {{ $labels.side }} are lost: {{ $labels.cause }}"}

      - alert: GatewaySlow
        expr: >
          histogram_quantile(0.99, rate(gatewayd_forward_latency_seconds_bucket[5m])) > 0.002
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over 1 % of frames from {{ $labels.side }} wait more than 2 ms"}

      # The excluded faults are routine in a vehicle.
      - alert: GatewayFault
        expr: >
          increase(gatewayd_faults_total{fault!~"broker-lost|cloud-silent|clock-step|stall"}[5m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has a fault: {{ $labels.fault }}"}

      # Events that the bandwidth budget delays are not overdue.
      - alert: GatewayEventsUndelivered
        expr: gatewayd_spooled_events > 0 unless gatewayd_spooled_events <= gatewayd_delayed_events
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Events on {{ $labels.instance }} are not reaching the cloud"}
