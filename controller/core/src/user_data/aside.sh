# shellcheck shell=sh
start() {
  @START@
}
if [ -d /run/systemd/system ] && exec 9>@LOCK@ && flock 9; then
  start >>/var/log/cloud-init-output.log 2>&1 &
else
  start
fi
