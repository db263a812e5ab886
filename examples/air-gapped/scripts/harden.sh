#!/bin/bash
set -euo pipefail
echo "Authorised use only. Activity on $NODEPREP_INSTANCE_ID is monitored." >/etc/issue.net
echo "install usb-storage /bin/false" >/etc/modprobe.d/usb-storage.conf
