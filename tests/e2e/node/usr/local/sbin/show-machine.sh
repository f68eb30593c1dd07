#!/bin/sh
# Lays the simulated machine over the real one's /sys, /proc and /dev: on the node, and as a hook in each container.
# The working directory is the root to change.
set -eu
export PATH=/usr/sbin:/usr/bin
machine=/var/lib/machine
mkdir -p run/standin-machine run/standin-gpus
touch dev/kmsg
for path in sys/bus/pci/devices sys/module proc/devices dev/kmsg run/standin-gpus; do
  mount --no-mtab --no-canonicalize --bind "$machine/$path" "$path"
done
mount --no-mtab --no-canonicalize --bind "$machine" run/standin-machine
