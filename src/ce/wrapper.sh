#!/bin/sh
# Runs a grid job in its pod, and then prints its exit code and its files, which come back as the pod's log.
# Nothing of the job's is ever evaluated: its names and its command are only passed on as arguments.
inputs=$1 budget=$2 stream_limit=$3 patience=$4 errors=$5 outputs=$6
shift 6

cp -RL "$inputs/files/." . && chmod -R u+w . || exit
[ ! -f .roadstead-proxy ] || chmod 600 .roadstead-proxy
: >>.roadstead-in
stopped=
trap 'stopped=143' TERM
env -- "$@" <.roadstead-in >>.roadstead-out 2>>"$errors" &
job=$!
[ -n "$stopped" ] || wait "$job"
code=$?
if [ -n "$stopped" ]; then
  # One that ignores the signal is killed while there is still time to print its files.
  trap '' TERM
  { kill -TERM "$job" && sleep "$patience" && kill -KILL "$job"; } >/dev/null 2>&1 &
  wait "$job"
  code=$stopped
fi

echo "roadstead-ce exit $code"
index=0
printf '%s\n' "$outputs" | while IFS= read -r name; do
  if [ -f "./$name" ]; then
    size=$(($(wc -c <"./$name")))
    # Of a stream, the end is worth having. A part of any other file is not.
    case $name in
      .roadstead-*) sent=$((size < stream_limit ? size : stream_limit)) ;;
      *) sent=$((size <= budget ? size : 0)) budget=$((budget - sent)) ;;
    esac
    echo "roadstead-ce file $index $size"
    tail -c "$sent" "./$name" | base64
  fi
  index=$((index + 1))
done
echo "roadstead-ce end"
exit "$code"
