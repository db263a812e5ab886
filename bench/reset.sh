#!/bin/bash
# Runs in the benchmark's guest. The first call notes the fresh node, and each later one brings it back.
set -euo pipefail
changed=(etc/ssl/certs etc/containerd etc/systemd/system usr/local/share/ca-certificates usr/local/share/eks)
cd /
if [[ ! -e /root/fresh.tar ]]; then
    tar -cf /root/fresh.tar "${changed[@]}"
else
    systemctl stop containerd
    umount /var/lib/kubelet /var/lib/containerd /var/log/pods /mnt/k8s-disks/0
    udevadm settle
    wipefs --quiet --all /dev/md/*
    udevadm settle
    mdadm --quiet --stop /dev/md/*
    readlink -f /dev/disk/by-id/*NVMe_Instance_Storage_* | sort -u | xargs wipefs --quiet --all
    rm -rf "${changed[@]}" /.aws /var/lib/nodeprep /run/nodeprep
    tar -xf /root/fresh.tar
    systemctl daemon-reload
    systemctl reset-failed
    systemctl start containerd
fi
udevadm settle
sync
echo 3 >/proc/sys/vm/drop_caches
