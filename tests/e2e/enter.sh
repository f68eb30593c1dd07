#!/bin/sh
# Runs a command with a root filesystem of its own, in new mount and PID namespaces that the caller has made.
# usage: enter.sh TREE DIRECTORY [SOURCE:TARGET]... -- COMMAND...
# The root is DIRECTORY/upper laid over TREE, and sees nothing else of this machine but the SOURCEs.
set -eu
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
[ $$ = 1 ] || { echo "enter.sh needs namespaces of its own" >&2 && exit 1; }
tree=$1 directory=$2
shift 2
mkdir -p "$directory/upper" "$directory/work" "$directory/root"
mount -t overlay overlay -o "lowerdir=$tree,upperdir=$directory/upper,workdir=$directory/work" "$directory/root"
cd "$directory/root"

mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
mount -t tmpfs -o mode=755 tmpfs run
mount -t tmpfs -o mode=755 tmpfs dev
for device in null:1:3 zero:1:5 full:1:7 random:1:8 urandom:1:9 tty:5:0; do
  numbers=${device#*:}
  mknod -m 666 "dev/${device%%:*}" c "${numbers%:*}" "${numbers#*:}"
done
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=0666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd

while [ "$1" != -- ]; do
  mkdir -p ".${1##*:}"
  mount --bind "${1%:*}" ".${1##*:}"
  shift
done
shift

mkdir -p .outside
pivot_root . .outside
cd /
umount --lazy /.outside
exec "$@"
