# shellcheck shell=sh disable=SC2015
start() {
  @START@
}
[ -d /run/systemd/system ] && exec 9>@LOCK@ && flock 9 || { start; exit; }
start >>/var/log/cloud-init-output.log 2>&1 &
