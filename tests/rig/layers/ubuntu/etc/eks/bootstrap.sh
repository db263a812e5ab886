#!/bin/bash
# Stands in for Ubuntu's bootstrap.sh, with the same effects on files and units, in the same order.
# The AWS CLI is a snap there, so it fails without /snap/bin on PATH.
set -euo pipefail
# shellcheck source=tests/rig/layers/common/usr/local/share/rig/bootstrap-common.sh
source /usr/local/share/rig/bootstrap-common.sh

read_arguments "$@"
snap stop kubelet-eks
write_kubeconfig
edit_kubelet_config .

sed "s,SANDBOX_IMAGE,$(sandbox_image)," /usr/local/share/eks/containerd-config.toml \
    >/etc/containerd/config.toml
systemctl restart containerd
/usr/local/share/rig/pull-sandbox-image

# kubelet gets each of these as a flag, which wins over its config file.
name=$(aws ec2 describe-instances)
settings=(
    address=0.0.0.0
    anonymous-auth=false
    authentication-token-webhook=true
    authorization-mode=Webhook
    cgroup-driver=systemd
    client-ca-file=/etc/kubernetes/pki/ca.crt
    "cluster-dns=$(dns_address)"
    cluster-domain=cluster.local
    "config=$kubelet_config"
    container-runtime-endpoint=unix:///run/containerd/containerd.sock
    feature-gates=RotateKubeletServerCertificate=true
    "hostname-override=$name"
    kubeconfig=/var/lib/kubelet/kubeconfig
    node-ip=10.0.2.15
    register-node=true
    resolv-conf=/run/systemd/resolve/resolv.conf
)
[[ ${flag[--use-max-pods]} != true ]] || settings+=(max-pods=17)
snap set kubelet-eks "${settings[@]}" "args=${flag[--kubelet-extra-args]}"
snap start --enable kubelet-eks
