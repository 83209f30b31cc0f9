#!/bin/sh
# Starts, dumps or stops the trial's PostgreSQL server. It runs in the workspace, and listens only on a socket.
set -eu
PATH="$PATH:$(ls -d /usr/lib/postgresql/*/bin | tail -n 1)"
# PostgreSQL refuses to run as root. So its files are outside the workspace, which only root could enter.
home="/tmp/pg-$AGENTGATE_TRIAL"
as_owner() {
  if [ "$(id -u)" = 0 ]; then (cd / && setpriv --reuid postgres --regid postgres --clear-groups "$@"); else "$@"; fi
}
url="postgresql://postgres@/postgres?host=$home"

case $1 in
start)
  as_owner mkdir -m 700 "$home"
  as_owner initdb --no-sync -A trust -U postgres "$home/data"
  as_owner pg_ctl start -w -D "$home/data" -l "$home/log" -o "-F -k $home -c listen_addresses="
  psql -qX -v ON_ERROR_STOP=1 -f "$AGENTGATE_PROJECT/schema.sql" "$url"
  echo "$url" >database-url
  ;;
dump)
  psql -AtX "$url" -c "SELECT json_build_object(
    'orders', (SELECT json_object_agg(id, orders) FROM orders),
    'refunds', (SELECT coalesce(json_agg(order_id ORDER BY order_id), '[]') FROM refunds))"
  ;;
stop)
  # This also runs after a start that failed or was interrupted.
  [ ! -e "$home/data/postmaster.pid" ] || as_owner pg_ctl stop -w -m immediate -D "$home/data" || true
  rm -rf "$home"
  ;;
esac
