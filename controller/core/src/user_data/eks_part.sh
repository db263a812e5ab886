# shellcheck shell=sh
file=/etc/systemd/system/cloud-final.service.d/zz-nodeprep-proxy.conf
[ -e $file ] || { mkdir -p ${file%/*} && printf '%s\n' @PROXY_LINES@ >$file && systemctl daemon-reload; } ||
  fail io "cannot write $file"
