#!/bin/sh
# Boots the appliance, pushes an extension, calls it and shuts down, in a throwaway SKELF_HOME.
# Usage: demo.sh PATH_TO_SKELF [run|serve [FLAGS]]
set -eu
skelf=$(realpath "$1")
shift
[ $# -gt 0 ] || set -- run
cd "$(dirname "$0")/.."
SKELF_HOME=$(mktemp -d)
export SKELF_HOME
unset SKELF_PROFILE SKELF_CREDENTIAL SKELF_TENANT

show() {
    printf '\n$ skelf'
    for word; do
        case $word in *' '*) printf " '%s'" "$word" ;; *) printf ' %s' "$word" ;; esac
    done
    echo
    "$skelf" "$@"
}

printf '$ skelf %s &\n' "$*"
mkfifo "$SKELF_HOME/output"
"$skelf" "$@" --port 0 >"$SKELF_HOME/output" &
server=$!
trap 'kill $server 2>/dev/null || true; wait; rm -rf "$SKELF_HOME"' EXIT
trap 'exit 130' INT TERM
# A server that fails to start ends the stream without this line, and so ends the demo.
exec 3<"$SKELF_HOME/output"
grep -m 1 '^ready' <&3

printf '%s\n' '1 2' '1 3' '2 3' '3 4' '4 5' >"$SKELF_HOME/edges.txt"
show push extensions/friends
show call friends.add --each-line "$SKELF_HOME/edges.txt"
show call friends.count 3
show call friends.mutual '1 2'
show call friends.reach 1
show stats
show shutdown
wait $server
