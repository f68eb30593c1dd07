# shellcheck shell=sh
dir=/run/nvidia/validations
fail() {
  echo "$1"
  exit 1
}
[ -e /sys/module/nvidia/refcnt ] || fail "the nvidia kernel module is not loaded"
if [ -e "$dir/.driver-daemons-status" ]; then
  grep -qx Ready "$dir/.driver-daemons-status" || fail "the driver's daemons have not started"
fi
nvidia-smi || fail "nvidia-smi fails"
flag() {
  case $2 in
    true | True | TRUE) echo "$1: true" ;;
    *) echo "$1: false" ;;
  esac
}
set -e
mkdir -p "$dir"
# The validator must never see half of this file.
{
  flag GDRCOPY_ENABLED "${GDRCOPY_ENABLED:-}"
  flag GDS_ENABLED "${GDS_ENABLED:-}"
  flag GPU_DIRECT_RDMA_ENABLED "${GPU_DIRECT_RDMA_ENABLED:-}"
} >"$dir/.driver-ctr-ready.new"
mv "$dir/.driver-ctr-ready.new" "$dir/.driver-ctr-ready"
