# Process 1 of node number $1: its own network, mounts and cgroups, then its daemons.
set -euo pipefail
source "$(dirname "$0")/common.sh"
source "$(dirname "$0")/network.sh"
source "$(dirname "$0")/storage.sh"
N=$1 NODE=node-$1 ADDRESS=10.200.0.1$1 ZONES=(zone-a zone-b zone-c)
cd "$STATE/$NODE"
trap 'echo "$NODE" >>"$STATE/exited"' EXIT

for dir in /run /var/lib /var/log; do mount -t tmpfs -o mode=755 tmpfs "$dir"; done
for i in $(seq "$VOLUMES_PER_NODE"); do install -d -m 777 "$VOLUMES/$i"; done

# Mount /sys afresh, so that it shows this node's network devices and cgroups only.
if cgroup_v2; then version=2; else version=1; fi
umount --lazy /sys
mount -t sysfs sysfs /sys
if ((version == 2)); then
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  mkdir /sys/fs/cgroup/init # the node's root cgroup must hold no process
  echo 0 >/sys/fs/cgroup/init/cgroup.procs
else
  mount -t tmpfs tmpfs /sys/fs/cgroup
  cgroup_v1_hierarchies | while read -r controllers _; do
    mkdir "/sys/fs/cgroup/${controllers#name=}"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
  done
fi

touch started # the control plane now plugs in eth0
wait_for eth0 ip link set eth0 up
ip link set lo up
ip address add "$ADDRESS/24" dev eth0
ip route add default via 10.200.0.1
# Go straight to other nodes' pods, so that the hub's firewall never sees half of a connection.
for n in $(seq "$(<"$STATE/nodes")"); do
  ((n == N)) || ip route add "10.244.$n.0/24" via "10.200.0.1$n"
done
echo "$NODE" >/proc/sys/kernel/hostname

# The kubelet sets these machine-wide sysctls if their values differ from what it expects. Mount
# plain files over them, so that the host's own values do not change.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp /run/sysctl.XXXXXX)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
mount --make-rshared /

mkdir /run/cni.d
cat >/run/cni.d/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp",
  "ipam": {"type": "host-local", "subnet": "10.244.$N.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"] # it would create /opt/containerd on the host
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "registry.k8s.io/pause:3.10"
restrict_oom_score_adj = true # works without CAP_SYS_RESOURCE
disable_hugetlb_controller = true
disable_apparmor = true
cni = { bin_dir = "$CNI_BIN", conf_dir = "/run/cni.d" }
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: "$STATE/ca.crt"}}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
featureGates: {KubeletInUserNamespace: true} # works without CAP_SYS_RESOURCE
failSwapOn: false
makeIPTablesUtilChains: false
clusterDNS: [$DNS_ADDRESS]
clusterDomain: cluster.local
resolvConf: "" # the host's resolver is out of reach
volumePluginDir: /run/flexvolume
imageGCHighThresholdPercent: 100 # a collected image could not be pulled again
evictionHard: {memory.available: 100Mi}
END

daemon "$NODE-containerd" containerd --config=containerd.toml
wait_for containerd test -S /run/containerd/containerd.sock
daemon "$NODE-kubelet" kubelet --config=kubelet.yaml --kubeconfig="$STATE/$NODE.conf" \
  --node-ip="$ADDRESS" --oom-score-adj=0 --node-labels="topology.kubernetes.io/zone=${ZONES[(N - 1) % 3]}"

wait_for "$NODE" node_registered "$NODE"
start_kube_proxy "$NODE-kube-proxy" "$NODE"
daemon "$NODE-kube-router" bash "$(dirname "$0")/enforcer.sh" "$NODE"
wait_for kube-proxy serves_dns
wait_for kube-router test -s enforcing
touch networked
wait
