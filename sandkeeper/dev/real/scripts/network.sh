# Services and DNS. The hub has no route to the outside, so nothing in the cluster can reach it.
SERVICE_RANGE=10.96.0.0/16
DNS_ADDRESS=10.96.0.10

node_registered() { # NODE
  kubectl --kubeconfig="$STATE/admin.conf" --cache-dir="$STATE/cache" \
    wait "node/$1" --for='jsonpath={.status.addresses[0].address}' --timeout=0
}

# Serve ClusterIPs in this network namespace. The zeros leave the machine's own settings alone.
start_kube_proxy() { # LOG NODE
  daemon "$1" kube-proxy --kubeconfig="$STATE/admin.conf" --hostname-override="$2" \
    --proxy-mode=nftables --healthz-bind-address= --metrics-bind-address= --oom-score-adj=0 \
    --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
}
serves_dns() { [[ $(nft list map ip kube-proxy service-ips) == *"$DNS_ADDRESS"* ]]; }

# CoreDNS runs on the hub. It knows only the cluster's names, and forwards nothing.
start_dns() {
  cat >Corefile <<END
. {
  bind 10.200.0.1
  errors
  kubernetes cluster.local in-addr.arpa {
    kubeconfig admin.conf local
  }
}
END
  daemon coredns coredns -conf Corefile
  kubectl create --namespace kube-system -f - <<END
apiVersion: v1
kind: Service
metadata: {name: kube-dns}
spec:
  clusterIP: $DNS_ADDRESS
  ports: [{name: udp, port: 53, protocol: UDP}, {name: tcp, port: 53}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: kube-dns, labels: {kubernetes.io/service-name: kube-dns}}
addressType: IPv4
endpoints: [{addresses: [10.200.0.1]}]
ports: [{name: udp, port: 53, protocol: UDP}, {name: tcp, port: 53}]
END
}
