# shellcheck shell=sh
{ "${agent:?}" install --quiet && systemctl start --no-block nodeprep.service; } ||
  fail agent-missing "nodeprep-agent could not be installed; see /var/log/cloud-init-output.log"
