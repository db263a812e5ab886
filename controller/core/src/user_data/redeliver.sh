# shellcheck shell=sh
for hook in /var/lib/cloud/instance/boothooks/*; do
  [ -e @DELIVERED@ ] || ! grep -qs '^@MARK@' "$hook" || sh "$hook"
done
