# shellcheck shell=sh disable=SC2034
[ -x @AGENT@ ] && [ -e @ENABLED@ ] && exit
agent=$(PATH=$PATH:/usr/local/bin:/usr/local/sbin command -v nodeprep-agent) ||
  fail agent-missing "this image has no nodeprep-agent; set ami to one that has, or set agent to pulled"
