# shellcheck shell=sh
matches() { [ "$(sha256sum 2>/dev/null <"$1")" = "$sum  -" ]; }
pins='@PINS@'
sum=$(echo "$pins" | tr ' ' '\n' | sed -n "s/^$(uname -m)=//p")
[ -n "$sum" ] || fail agent-missing "no agent was published for $(uname -m); add it to delivery.agent_dir"
agent=@AGENT@
if [ -e "$agent" ] && matches "$agent"; then
  [ -e @ENABLED@ ] && exit
else
  agent=$agent.pulled
  trap 'rm -f "$agent"' EXIT
  deadline=$(($(cut -d. -f1 /proc/uptime) + 90))
  until why=$(ulimit -f 65536 && pull 2>&1); do
    case $?:$why in
    200:*) code=metadata-failed why="the metadata service: $why" ;;
    28:*) code=fetch-timeout ;;
    18:*) code=fetch-cut-short ;;
    22:*' 500'*) code=fetch-server-error ;;
    47:*) code=fetch-redirected ;;
    63:* | 153:*) code=fetch-too-large why='it is too large' ;;
    23:*) code=io ;;
    *) code=fetch-failed ;;
    esac
    [ "$(cut -d. -f1 /proc/uptime)" -lt "$deadline" ] ||
      fail "$code" "cannot fetch the agent from @AGENTS@: $(echo "$why" | tr -cd ' -~' | tr -d '"\134')"
    sleep 3
  done
  matches "$agent" || fail agent-altered "the agent from @AGENTS@ does not have the pinned SHA-256"
  chmod 755 "$agent"
fi
