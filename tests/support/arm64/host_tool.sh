#!/bin/sh
# In the guest this is gcc, objcopy and so on. It has the host run the tool of that name, which
# works on files in the folders that the two share.
. /run/settings
set -- /dev/vport* "$@"
[ -e "$1" ] || exit 127
# Only one process can have the port open, which makes it the lock too.
until { command exec 3<>"$1"; } 2>/dev/null; do sleep 0.1; done
shift
printf '%s\0' "$PWD" "${0##*/}" "$@" >"$scratch/request"
echo >&3
read -r status <&3
cat "$scratch/stdout"
cat "$scratch/stderr" >&2
exit "$status"
