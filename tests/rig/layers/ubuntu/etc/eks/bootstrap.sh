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

arguments="--config=$kubelet_config --kubeconfig=/var/lib/kubelet/kubeconfig $(identity_flags)"
snap set kubelet-eks "args=$arguments --cluster-dns=$(dns_address) ${flag[--kubelet-extra-args]}"
snap start --enable kubelet-eks
