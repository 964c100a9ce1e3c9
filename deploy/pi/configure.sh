#!/usr/bin/env bash
# Sets up the two CAN ports and the service. Safe to run again: it keeps your gatewayd.toml, and
# every setting that is not given. --data-bitrate 0 turns CAN FD off.
#
#   configure.sh [--bitrate N] [--sample-point 0.NNN] [--data-bitrate N]
#                [--data-sample-point 0.NNN] [--bypass | --no-bypass]
set -euo pipefail
script_directory=$(dirname "$(realpath "$0")")
rules_file=/etc/udev/rules.d/70-gatewayd.rules
bypass_drop_in=/etc/systemd/system/gatewayd.service.d/bypass.conf
umask 022

fail() { echo "$*" >&2; exit 1; }
parse_bitrate() { [[ ${2:-} =~ ^[0-9]+$ ]] && echo "$2" || fail "$1 takes a number of bits a second"; }
parse_sample_point() {
  [[ ${2:-} =~ ^0\.[0-9]{1,3}$ ]] && echo "$2" || fail "$1 takes a fraction of the bit time, like 0.8"
}
read_stored_value() { grep -soPm 1 " $1 \K[0-9.]+" "$rules_file" || true; }

bitrate=$(read_stored_value bitrate) sample_point=$(read_stored_value sample-point)
data_bitrate=$(read_stored_value dbitrate) data_sample_point=$(read_stored_value dsample-point)
stored_data_bitrate=$data_bitrate has_timing_option= bypass_option=
while (($#)); do
  case $1 in
    --bypass | --no-bypass) bypass_option=$1; shift; continue ;;
    --bitrate) bitrate=$(parse_bitrate "$@") ;;
    --data-bitrate) data_bitrate=$(parse_bitrate "$@") ;;
    --sample-point) sample_point=$(parse_sample_point "$@") ;;
    --data-sample-point) data_sample_point=$(parse_sample_point "$@") ;;
    *) fail "$(sed -n '2,6s/^# \?//p' "$0")" ;;
  esac
  has_timing_option=1
  shift 2
done

# Bit rate switching needs equal sample points on all nodes, and the kernel's defaults vary with
# the bit rate. A port that already runs CAN FD keeps the timing that it has.
if [[ ${data_bitrate:-0} != 0 && -z $stored_data_bitrate ]]; then
  : "${sample_point:=0.8}" "${data_sample_point:=0.8}"
fi
timing="bitrate ${bitrate:-500000}${sample_point:+ sample-point $sample_point}"
if [[ ${data_bitrate:-0} != 0 ]]; then
  timing+=" dbitrate $data_bitrate${data_sample_point:+ dsample-point $data_sample_point} fd on"
elif [[ -n $stored_data_bitrate ]]; then
  timing+=" fd off"
fi

# The kernel's can0 and can1 may swap between boots, so a port is identified by its parent device.
list_device_ports() {
  for port in /sys/class/net/*; do
    [[ -e $port/device && $(<"$port/type") == 280 ]] || continue
    echo "$(basename "$(realpath "$port/device")") $(<"$port/dev_id") ${port##*/}"
  done | sort
}

# An slcan interface has no parent device, so slcand must give it its name.
list_serial_ports() {
  for name in can-a can-b; do
    if [[ ! -e /sys/class/net/$name/device && $(ip -o link show type can) == *": $name:"* ]]; then
      echo "$name"
    fi
  done
}

list_port_names() { list_device_ports | cut -d' ' -f3; list_serial_ports; }

# One command for each setting, since a driver may reject restart-ms or cc-len8-dlc.
print_rule() {
  local match=$1 name=$2 ip
  ip=$(command -v ip)
  cat <<RULE
$match, \\
  RUN+="$ip link set $name type can $timing", \\
  RUN+="$ip link set $name type can restart-ms 100", \\
  RUN+="$ip link set $name type can cc-len8-dlc on", \\
  RUN+="$(command -v tc) qdisc replace dev $name root pfifo_fast", \\
  RUN+="$ip link set $name txqueuelen 10 up"
RULE
}

print_rules() {
  local name device port_id serial_ports
  serial_ports=$(list_serial_ports)
  for name in can-a can-b; do
    if [[ $serial_ports == *$name* ]]; then
      print_rule "ACTION==\"add|move\", SUBSYSTEM==\"net\", KERNEL==\"$name\"" "$name"
    else
      read -r device port_id _
      print_rule "ACTION==\"add\", SUBSYSTEM==\"net\", KERNELS==\"$device\", ATTR{dev_id}==\"$port_id\", NAME=\"$name\"" "$name"
    fi
  done < <(list_device_ports)
}

if [[ ! -f $rules_file || -n $has_timing_option ]]; then
  port_count=$(list_port_names | wc -l)
  [[ $port_count == 2 ]] ||
    fail "found $port_count CAN controllers, not 2; add your board's overlays to" \
      "/boot/firmware/config.txt and reboot, or have slcand name its interface can-a or can-b"
  rules=$(print_rules)
elif grep -q cc-len8-dlc "$rules_file"; then
  rules=$(<"$rules_file")
else # rules from 0.1, which the owner may have edited
  rules=$(sed -E '/restart-ms [0-9]+", \\$/{p; s/restart-ms [0-9]+/cc-len8-dlc on/}' "$rules_file")
fi
if [[ ! -f $rules_file || $(<"$rules_file") != "$rules" ]]; then
  install -D -m 644 /dev/stdin "$rules_file" <<<"$rules"
  udevadm control --reload
  for name in $(list_port_names); do
    ip link set "$name" down
    udevadm trigger --action=add "/sys/class/net/$name"
  done
  udevadm settle
fi

# The service cannot load modules, and rmem_max caps its receive buffers.
printf '%s\n' can_raw can_gw | install -D -m 644 /dev/stdin /etc/modules-load.d/gatewayd.conf
[[ -d /sys/module/can_raw ]] || modprobe can_raw
echo net.core.rmem_max=4194304 | install -D -m 644 /dev/stdin /etc/sysctl.d/70-gatewayd.conf
sysctl --quiet --load /etc/sysctl.d/70-gatewayd.conf

[[ -e /etc/gatewayd/gatewayd.toml ]] ||
  install -D -m 644 -t /etc/gatewayd "$script_directory/gatewayd.toml"
install -D -m 644 -t /etc/systemd/system "$script_directory/../../systemd/gatewayd.service"
if [[ $bypass_option == --no-bypass ]]; then
  rm -f "$bypass_drop_in"
  for route in "-s can-a -d can-b" "-s can-b -d can-a"; do
    cangw -D $route -e 2>/dev/null || true
    cangw -D $route -X -e 2>/dev/null || true
  done
elif [[ -n $bypass_option || -e $bypass_drop_in ]]; then
  install -D -m 644 "$script_directory/../../systemd/bypass.conf" "$bypass_drop_in"
fi
systemctl daemon-reload
systemctl enable --quiet gatewayd
# Until the service is ready, doctor reports its bypass as a problem. A timeout does not stop it.
timeout 5 systemctl restart gatewayd || echo "It is not ready yet; see: systemctl status gatewayd"
echo "gatewayd is set up on can-a and can-b. Check it with: sudo gatewayd doctor"
