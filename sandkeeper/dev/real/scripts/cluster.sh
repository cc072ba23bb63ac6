# The life of a cluster in private Linux namespaces. cluster.py calls this, with CLUSTER_DIR set:
#   up NODES FD FD         boot, and serve the API and the gateway on those listening sockets
#   load ARCHIVE           import an image on every node
#   enforce on|off         start or stop enforcing NetworkPolicies
#   running                succeed if the cluster is up
#   down                   end it, and remove all but its logs
set -euo pipefail
LIB=$(dirname "$0")
source "$LIB/common.sh"

# The record holds the start time as well as the pid, so a reused pid is never taken for ours.
identify() { awk '$3 != "Z" { print $1, $22 }' "/proc/$1/stat" 2>/dev/null; }
running() {
  [[ -f $STATE/pid ]] && read -r PID STARTED <"$STATE/pid" &&
    [[ $(identify "$PID") == "$PID $STARTED" ]]
}

up() {
  down # whatever a killed cluster left
  install -d -m 700 "$STATE" "$LOGS"
  echo "$1" >"$STATE/nodes"
  cgroup_plan

  # Everything descends from this one process: when it dies, the kernel ends the rest.
  env -i PATH="$PATH" CLUSTER_DIR="$CLUSTER_DIR" CNI_BIN="$CNI_BIN" PYTHON="$PYTHON" GOGC="$GOGC" \
    setsid unshare --net --mount --uts --ipc --pid --fork --kill-child --mount-proc \
    bash "$LIB/control-plane.sh" "$2" "$3" </dev/null &>"$LOGS/init.log" &
  identify $! >"$STATE/pid"

  wait_for "the cluster to boot" eval '[[ -f $STATE/ready || -s $STATE/exited ]] || ! running'
  [[ ! -s $STATE/exited ]] || die "$(head -n 1 "$STATE/exited") exited during boot; see $LOGS"
  running || die "the cluster did not boot; see $LOGS/init.log"
}

in_node() { # NODE CMD...
  local pid
  pid=$(<"$STATE/$1/pid") # as numbered in the cluster's pid namespace
  nsenter --target "$PID" --mount --pid="/proc/$PID/ns/pid_for_children" \
    nsenter --target "$pid" --mount --net --pid="/proc/$pid/ns/pid_for_children" "${@:2}"
}

load() {
  local n import imports=()
  running || die "no cluster is running in $CLUSTER_DIR"
  for n in $(seq "$(<"$STATE/nodes")"); do
    in_node "node-$n" ctr --namespace k8s.io images import - <"$1" >/dev/null &
    imports+=($!)
  done
  for import in "${imports[@]}"; do wait "$import"; done
}

enforce() {
  local n
  running || die "no cluster is running in $CLUSTER_DIR"
  if [[ $1 == on ]]; then rm -f "$STATE/unenforced"; else touch "$STATE/unenforced"; fi
  for n in $(seq "$(<"$STATE/nodes")"); do
    local mark=$STATE/node-$n/enforcing
    if [[ $1 == on ]]; then
      wait_for "node-$n's enforcer to start" test -s "$mark"
    elif [[ -f $mark ]]; then
      in_node "node-$n" bash -c 'kill "$0"' "$(<"$mark")"
      wait_for "node-$n's enforcer to stop" test ! -f "$mark"
    fi
  done
}

down() {
  if running; then
    # Kill the namespaces' process 1 where it can be found: unshare then ends after all the rest.
    local init
    read -r init _ 2>/dev/null <"/proc/$PID/task/$PID/children" || true
    kill -KILL "${init:-$PID}" 2>/dev/null || true
    wait_for "process $PID to end" eval '! running'
  fi
  wait_for "the cgroups to empty" cgroup_remove
  rm -rf "$STATE"
}

"$@"
