#!/usr/bin/env bash
# Removes what belongs to the instance that an image is built on. Run it last, as root, and then
# shut down: nobody can log in afterwards. Services write as they stop, so it runs again after them.
set -euo pipefail
shopt -s nullglob

forget() {
    # cloud-init takes the next boot for a first one, and makes these again.
    rm -rf /var/lib/cloud/{data,instance,instances,sem} /etc/ssh/ssh_host_*key{,.pub} /etc/hostname \
        /etc/netplan/50-cloud-init.yaml
    # Empty, not missing: a missing one makes systemd enable and disable units by its presets.
    : >/etc/machine-id
    [[ -L /var/lib/dbus/machine-id ]] || rm -f /var/lib/dbus/machine-id
    rm -rf /var/lib/systemd/{random-seed,credential.secret} /var/lib/{dhcp,dhclient}/*.lease* \
        /var/lib/containerd/io.containerd.grpc.v1.introspection/uuid /etc/eks/nodeadm/udev-net-manager/* \
        /var/lib/nodeprep/{instances,reboots,manifest.json,report.json,*.copied}

    # Installing the iSCSI tools gives the machine a name, which no two nodes may share.
    if [[ -e /lib/open-iscsi/startup-checks.sh ]]; then
        echo GenerateName=yes >/etc/iscsi/initiatorname.iscsi
    elif [[ -e /usr/lib/systemd/system/iscsi-init.service ]]; then
        rm -f /etc/iscsi/initiatorname.iscsi
    fi

    # Logs are emptied rather than removed, so that they keep their owners and labels.
    rm -rf /var/log/journal/*
    find /var/log -type f -size +0 -exec truncate --size 0 {} +
}

if [[ ${1:-} == at-shutdown ]]; then
    # Packer's own connection may have run through the SSM agent until now.
    rm -rf /var/lib/amazon/ssm/i-* /var/lib/amazon/ssm/Vault
    forget
    exit
fi

if [[ ! -x /usr/bin/nodeprep-agent || -e /run/nodeprep/ready ]]; then
    echo "not cleaning: this is for an instance that has the agent, and was launched without nodeprep's user data" >&2
    exit 1
fi

# Units stop in the reverse of their order, so this one stops after all that write.
install -m 0600 "$0" /run/nodeprep-clean.sh
systemctl is-active --quiet nodeprep-clean || systemd-run --quiet --unit nodeprep-clean --remain-after-exit \
    --property DefaultDependencies=no --property Conflicts=shutdown.target \
    --property 'Before=shutdown.target sysinit.target systemd-random-seed.service systemd-update-utmp.service auditd.service' \
    --property 'RequiresMountsFor=/var/lib /var/log /var/log/audit' \
    --property 'ExecStop=/bin/bash /run/nodeprep-clean.sh at-shutdown' /bin/true

journalctl --relinquish-var
forget
for user in root ${SUDO_USER:+"$SUDO_USER"}; do
    home=$(getent passwd "$user" | cut -d: -f6)
    rm -f "$home"/{.ssh/authorized_keys,.bash_history}
done
sync
