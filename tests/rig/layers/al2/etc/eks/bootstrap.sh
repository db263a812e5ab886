#!/bin/bash
# Stands in for AL2's bootstrap.sh, with the same effects on files and units, in the same order.
set -euo pipefail
# shellcheck source=tests/rig/layers/common/usr/local/share/rig/bootstrap-common.sh
source /usr/local/share/rig/bootstrap-common.sh

known_flags+=(
    --service-ipv4-cidr --containerd-config-file --local-disks --mount-bpf-fs
    --enable-local-outpost --cluster-id
)
read_arguments "$@"
write_kubeconfig
edit_kubelet_config ".clusterDNS = [\"$(dns_address)\"]"
kubelet_args=$(identity_flags)

units=/etc/systemd/system
template=/etc/eks/containerd/containerd-config.toml
mkdir -p /etc/containerd/config.d "$units/kubelet.service.d"
[[ -z ${flag[--containerd-config-file]:-} ]] || cp "${flag[--containerd-config-file]}" "$template"
sed -i "s,SANDBOX_IMAGE,$(sandbox_image)," "$template"
if ! cmp -s "$template" /etc/containerd/config.toml; then
    cp "$template" /etc/containerd/config.toml
    cp /etc/eks/containerd/sandbox-image.service "$units"
    systemctl daemon-reload
    systemctl enable containerd sandbox-image
    systemctl restart sandbox-image containerd
fi

cp /etc/eks/containerd/kubelet-containerd.service "$units/kubelet.service"
printf "[Service]\nEnvironment='KUBELET_ARGS=%s'\n" "$kubelet_args" \
    >"$units/kubelet.service.d/10-kubelet-args.conf"
if [[ ${flag[--kubelet-extra-args]} ]]; then
    printf "[Service]\nEnvironment='KUBELET_EXTRA_ARGS=%s'\n" "${flag[--kubelet-extra-args]}" \
        >"$units/kubelet.service.d/30-kubelet-extra-args.conf"
fi
systemctl daemon-reload
systemctl enable kubelet
systemctl start kubelet
