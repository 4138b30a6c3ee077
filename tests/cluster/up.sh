#!/bin/sh
# Starts a one-node Kubernetes cluster, a Docker engine and a registry in the current folder, and returns when they
# are ready. It must run in network, mount and process namespaces of its own, whose end is the cluster's.
set -eu
[ "$(ip -o link show up | wc -l)" = 0 ] || { echo "this is not a new network namespace" >&2; exit 1; }
node=10.88.0.1

serve() {
  "$@" >"$1.log" 2>&1 </dev/null &
}

await() {
  for _ in $(seq 600); do
    "$@" >/dev/null 2>&1 && return
    sleep 0.5
  done
  tail -n 8 ./*.log >&2
  "$@"
}

# An image of BusyBox and these programs, in the registry.
publish() {
  name=$1 command=$2
  shift 2
  mkdir -p "$name/bin" "$name/tmp"
  chmod 1777 "$name/tmp"
  cp /bin/busybox "$name/bin"
  busybox --list | grep -vx busybox | (cd "$name/bin" && xargs -n1 ln -s busybox)
  for program; do
    cp "$program" "$name/bin"
    ldd "$program" | grep -o '/[^ ]*' | xargs cp -L --parents -t "$name"
  done
  tar -C "$name" -c . | docker import --change "CMD $command" --change "ENV PATH=/bin" - "127.0.0.1:5000/$name:1"
  docker push "127.0.0.1:5000/$name:1"
}

ip link set lo up
ip link add pods type bridge
ip address add $node/24 dev pods
ip link set pods up
ip route add default dev pods
for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
mount --make-rshared /
# The kubelet sets these for the whole machine, unless it finds them as it wants them.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  stand_in=$(mktemp -p .)
  echo "${setting#*=}" >"$stand_in"
  mount --bind "$stand_in" "/proc/sys/${setting%=*}"
done

openssl genrsa -out accounts.key 2048 2>/dev/null
printf '%s\n' 'admin,admin,1,system:masters' 'builder,builder,2' >tokens.csv
for user in admin builder; do
  cat >$user.conf <<END
{apiVersion: v1, kind: Config, current-context: lab,
 clusters: [{name: lab, cluster: {server: "https://$node:6443", insecure-skip-tls-verify: true}}],
 users: [{name: $user, user: {token: $user}}],
 contexts: [{name: lab, context: {cluster: lab, user: $user, namespace: rig}}]}
END
done
export KUBECONFIG="$PWD/admin.conf"
serve etcd --data-dir /run/etcd
serve kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates --advertise-address $node \
  --token-auth-file tokens.csv --authorization-mode RBAC --service-cluster-ip-range 10.89.0.0/24 \
  --service-account-issuer lab --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
  --kubelet-preferred-address-types InternalIP

echo '{}' >daemon.json
echo '{version: 0.1, storage: {filesystem: {rootdirectory: registry}}, http: {addr: "127.0.0.1:5000"}}' >registry.yml
serve docker-registry serve registry.yml
serve dockerd --config-file daemon.json --data-root "$PWD/docker" --storage-driver vfs --bridge none --iptables=false
await docker version
publish pause '["sleep", "1000000"]'
publish sdk '["sh"]'
publish helper '["sh"]' /usr/bin/curl

mkdir cni
cat >cni/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods",
  "ipam": {"type": "host-local", "subnet": "10.88.0.0/24", "gateway": "$node"}}]}
END
cat >containerd.toml <<END
version = 2
root = "$PWD/containerd"
state = "/run/node"
grpc.address = "/run/node/socket"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "127.0.0.1:5000/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
containerd.snapshotter = "native"
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni"}
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/node/socket
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
failCgroupV1: false
makeIPTablesUtilChains: false
protectKernelDefaults: true
resolvConf: ""
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
END
serve containerd --config containerd.toml
await kubectl get --raw /readyz
serve kube-controller-manager --kubeconfig admin.conf --leader-elect=false --secure-port 0 \
  --controllers job,garbagecollector,podgc,serviceaccount,nodelifecycle,ttl-after-finished
serve kube-scheduler --kubeconfig admin.conf --leader-elect=false --secure-port 0
serve kubelet --config kubelet.yaml --kubeconfig admin.conf --hostname-override node --node-ip $node
kubectl create namespace rig
await kubectl get serviceaccount default
await kubectl wait --for condition=Ready node/node --timeout 1s
