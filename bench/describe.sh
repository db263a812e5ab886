#!/bin/bash
# Runs in the benchmark's guest, and prints what must be the same however the node was prepared.
# Usage: describe.sh FOLDER, as for baseline.sh.
set -euo pipefail
shopt -s nullglob

echo "roots: $(awk '/BEGIN/ { one = "" } { one = one $0 } /END/ { print one }' /etc/ssl/certs/ca-certificates.crt | sort | sha256sum)"
for certificate in "$1"/*.crt; do
    openssl verify -no-CAfile -no-CAstore -CApath /etc/ssl/certs "$certificate"
done
grep -v -e '^#' -e '^$' /etc/containerd/certs.d/*/hosts.toml
grep -o 'config_path = .*' /etc/containerd/config.toml
mdadm --detail --export /dev/md/* | grep -E '^MD_(LEVEL|DEVICES)='
for path in /mnt/k8s-disks/0 /var/lib/kubelet /var/lib/containerd /var/log/pods; do
    findmnt --noheadings --raw --output TARGET,FSTYPE,FSROOT,VFS-OPTIONS "$path"
done
ctr --namespace k8s.io images list --quiet
