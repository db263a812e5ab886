#!/bin/bash
# What a careful engineer pastes into user data today, for the same node as the benchmark's manifest.
# The disks follow Amazon's setup-local-disks, but with one reload for all binds and one restart of containerd.
# Usage: baseline.sh FOLDER, where FOLDER holds any CAs as *.crt.
set -euo pipefail
shopt -s nullglob

certificates=("$1"/*.crt)
if [[ -d /etc/pki/ca-trust/source/anchors ]]; then
    install -m 644 "${certificates[@]}" /etc/pki/ca-trust/source/anchors/
    update-ca-trust extract
elif ((${#certificates[@]})); then
    install -m 644 "${certificates[@]}" /usr/local/share/ca-certificates/
    update-ca-certificates
fi

for registry in docker.io quay.io registry.k8s.io; do
    mkdir -p "/etc/containerd/certs.d/$registry"
    cat >"/etc/containerd/certs.d/$registry/hosts.toml" <<END
server = "https://mirror.corp"
capabilities = ["pull", "resolve"]

[host."https://mirror.corp"]
capabilities = ["pull", "resolve"]
END
done
# bootstrap.sh replaces the first of these with the second.
for config in /etc/containerd/config.toml /usr/local/share/eks/containerd-config.toml; do
    [[ ! -e $config ]] || grep -q config_path "$config" ||
        printf '\n[plugins."io.containerd.grpc.v1.cri".registry]\nconfig_path = "/etc/containerd/certs.d"\n' >>"$config"
done

# mount_unit WHAT WHERE TYPE OPTIONS: writes the unit, and prints its name.
mount_unit() {
    local name
    name=$(systemd-escape --path --suffix=mount "$2")
    printf '[Mount]\nWhat=%s\nWhere=%s\nType=%s\nOptions=%s\n[Install]\nWantedBy=multi-user.target\n' "$@" \
        >"/etc/systemd/system/$name"
    echo "$name"
}

array=/dev/md/kubernetes top=/mnt/k8s-disks/0
mapfile -t disks < <(readlink -f /dev/disk/by-id/*NVMe_Instance_Storage_* | sort -u)
mdadm --create --force --run $array --level=0 --name=kubernetes --raid-devices=${#disks[@]} "${disks[@]}"
mkdir -p /.aws $top
mdadm --detail --scan >/.aws/mdadm.conf
mkfs.xfs -q -K -l su=8b $array
systemctl enable --now "$(mount_unit "UUID=$(blkid -s UUID -o value $array)" $top xfs defaults,noatime)"

# On AL2023 it has not started yet, and nodeadm will start it.
[[ -e /usr/bin/nodeadm ]] || systemctl stop containerd
binds=()
for path in /var/lib/kubelet /var/lib/containerd /var/log/pods; do
    mkdir -p $path
    cp -a $path "$top/"
    binds+=("$(mount_unit "$top/${path##*/}" $path none bind)")
done
systemctl enable --now "${binds[@]}"
[[ -e /usr/bin/nodeadm ]] || systemctl start containerd
