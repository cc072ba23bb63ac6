# Enforces NetworkPolicies on node $1, except while the file `unenforced` exists. The node's file
# `enforcing` is there while its rules are, and holds kube-router's pid.
set -euo pipefail
source "$(dirname "$0")/common.sh"
source "$(dirname "$0")/network.sh"

while :; do
  # The source and destination check would ask a cloud's metadata service.
  kube-router --kubeconfig="$STATE/admin.conf" --hostname-override="$1" \
    --run-firewall=true --run-router=false --run-service-proxy=false --enable-cni=false \
    --service-cluster-ip-range="$SERVICE_RANGE" --disable-source-dest-check=false --health-port=0 &
  wait_for "kube-router's rules" iptables --list-rules KUBE-NWPLCY-DEFAULT
  echo $! >enforcing
  wait $! || true
  [[ -f $STATE/unenforced ]] || die "kube-router exited"
  # These rules are all kube-router's, since kube-proxy has a table of its own.
  iptables --flush
  iptables --delete-chain
  rm enforcing
  while [[ -f $STATE/unenforced ]]; do sleep 0.2; done
done
