# shellcheck shell=sh disable=SC2043
umask 022
reload=
for file in @GATE_PATHS@; do
  grep -qs @READY@ "$file" && continue
  for path in "$file" "/run${file#/etc}"; do
    mkdir -p "${path%/*}" && printf '%s\n' @GATE_LINES@ >"$path" && break
  done
  reload=1
done
[ -z "$reload" ] || systemctl daemon-reload
