# shellcheck shell=sh
# A host driver may bring these modules without the policy knowing.
if grep -qs '^gdrdrv ' /proc/modules; then
  export GDRCOPY_ENABLED="${GDRCOPY_ENABLED:-true}"
fi
if grep -qs '^nvidia_fs ' /proc/modules; then
  export GDS_ENABLED="${GDS_ENABLED:-true}" MOFED_ENABLED="${MOFED_ENABLED:-true}"
fi
exec nvidia-device-plugin "$@"
