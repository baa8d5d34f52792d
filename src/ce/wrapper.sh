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
newline='
'
rest=$outputs$newline
while [ -n "$rest" ]; do
  name=${rest%%"$newline"*} rest=${rest#*"$newline"}
  if [ -f "./$name" ]; then
    size=$(($(wc -c <"./$name")))
    # Of a stream, the end is worth having. A part of any other file is not.
    case $name in
      .roadstead-*) sent=$((size < stream_limit ? size : stream_limit)) ;;
      *) sent=$((size <= budget ? size : 0)) budget=$((budget - sent)) ;;
    esac
    echo "roadstead-ce file $index $size"
    tail -c "$sent" "./$name" | base64
  elif [ -n "$name" ] && [ -d "./$name" ]; then
    echo "roadstead-ce file $index folder"
  fi
  index=$((index + 1))
done

# What the job has made without listing it comes back too, as far as there is room, and is named otherwise.
others=0
for name in *; do
  case $newline$outputs$newline in *"$newline$name$newline"* | *"$newline./$name$newline"*) continue ;; esac
  if [ ! -e "./$name" ] || [ -e "$inputs/files/$name" ]; then continue; fi
  others=$((others + 1))
  [ "$others" -le 100 ] || continue
  size=folder sent=0
  if [ -f "./$name" ]; then
    size=$(($(wc -c <"./$name")))
    sent=$((size <= budget ? size : 0)) budget=$((budget - sent))
  fi
  echo "roadstead-ce other $size"
  printf %s "$name" | base64
  echo .
  [ "$sent" = 0 ] || base64 <"./$name"
done
echo "roadstead-ce end $others"
exit "$code"
