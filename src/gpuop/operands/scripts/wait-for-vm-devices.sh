# shellcheck shell=sh
# On a node whose workload type is $1, waits for the file $2.
trap 'exit 143' TERM
directory=/run/nvidia/validations
echo "waiting for the sandbox validator: $directory/workload-type"
until [ -s "$directory/workload-type" ]; do sleep 1; done
read -r workload <"$directory/workload-type"
[ "$workload" = "$1" ] || exit 0
echo "waiting for $directory/$2"
until [ -f "$directory/$2" ]; do sleep 1; done
