# shellcheck shell=sh
# Some containerd versions fall into a restart loop when signalled just after this container starts.
sleep 5
