# shellcheck shell=bash disable=SC2034,SC2154 # The parts of scripts/restart share their variables.
# Starts the job once, and watches it. Its messages say which host has failed, and the run's lock
# shows that rank 0 is at work.

# Starts the job in a session of its own, since Ctrl-C would leave mpirun's ranks no time to save.
launch() {
  local clues='^[^ :]+: (no answer from )?rank [0-9]+ \(| on node [^ ]+ exited on signal'
  clues+='|^srun: error: [^ ]+: tasks? |^ *Process name: |^Node: '
  # With this the job may take the lock of an earlier launch at once. mpirun passes it on.
  launch_id="$series $(date +%s%3N)"
  export OMPI_LOCKSTEP_LAUNCH=$launch_id
  rm -f "$scratch/clues" "$scratch/errors"
  : >"$scratch/clues"
  if ((${#hosts[@]} < 2)); then
    setsid setpriv --pdeathsig TERM -- "${command[@]}" &
    child=$!
    return
  fi
  mkfifo "$scratch/errors"
  (
    trap '' HUP INT TERM USR1
    tee /dev/fd/3 3>&1 >&2 | grep -aE --line-buffered "$clues" >>"$scratch/clues"
  ) <"$scratch/errors" &
  relay=$!
  setsid setpriv --pdeathsig TERM -- "${command[@]}" 2>"$scratch/errors" &
  child=$!
}

# await PID HUNDREDTHS: fails if the process has not ended within that part of a second.
await() {
  local left
  for ((left = $2; left > 0; --left)); do
    kill -0 "$1" 2>/dev/null || return 0
    pause 0.01
  done
  return 1
}

# Sets `beat_at` whenever this launch's rank 0 has raised the counter in the run's lock.
watch_lock() {
  local text=''
  [[ -z $run ]] || read -rd '' text 2>/dev/null <"$run/.lock"
  [[ $text != *" $launch_id"$'\n'* || $text == "$lock" ]] || lock=$text beat_at=$SECONDS
}

# While rank 0 is not heard, the ranks may not be there to notice a lost host: they have not started
# yet, or all are lost. Survivors need 20 s to notice it and begin to save, and are left to finish.
job_is_stuck() {
  local host
  if has_probed && [[ ${probed[*]} == "${hosts[*]}" ]]; then
    for host in "${used[@]}"; do [[ -n ${answers[$host]-} ]] || break; done
    if [[ -n ${answers[$host]-} ]]; then
      misses=0 probe_at=$((SECONDS + (SECONDS - beat_at) / 2))
    elif ((++misses == 1)) && [[ -z $run ]]; then
      beat_at=$SECONDS
    fi
  fi
  [[ -n $prober ]] || ((SECONDS < probe_at)) || probe "${hosts[@]}"
  ((misses >= 2)) || return
  [[ -n $run && (-z $lock || ! -e $run/.lock) ]] && return
  ((SECONDS - beat_at >= 20)) &&
    [[ -z $(find "$run"/checkpoints/.partial-*/heartbeat -newermt '10 seconds ago' 2>/dev/null) ]]
}

# Whether the job should be given other hosts. The longer one is away, the less often it is asked.
hosts_have_changed() {
  local host idle=() alive=()
  if has_probed; then
    probe_at=$((SECONDS + 1 + (SECONDS - launched_at < 600 ? (SECONDS - launched_at) / 10 : 60)))
    for host in "${hosts[@]}"; do
      if is_used "$host" || is_available "$host"; then alive+=("$host"); fi
    done
    choose_hosts "${alive[@]}"
    for host in "${chosen[@]}"; do is_used "$host" || wanted+=("$host"); done
    ((${#wanted[@]} == 0)) || { say "stopping the job, to take in ${wanted[*]}." && return; }
  fi
  [[ -z $prober ]] && ((SECONDS >= probe_at)) || return
  [[ -z $host_file ]] || read_hosts
  for host in "${used[@]}"; do
    [[ -n ${slots[$host]-} ]] || { say "stopping the job, to give up $host." && return; }
  done
  for host in "${hosts[@]}"; do is_used "$host" || keeps_failing "$host" || idle+=("$host"); done
  ((${#idle[@]} == 0)) || probe "${idle[@]}"
  probe_at=$((SECONDS + 1))
  return 1
}

# Waits for the job's end, and sets `status`. A launcher that has lost a host may wait for it for a
# quarter of an hour, so it is given up: `status` is then empty, and `child` still runs.
watch() {
  local launched_at=$SECONDS beat_at=$SECONDS probe_at=0 misses=0
  status='' lock='' wanted=() regrouping=false knows_hosts=false
  until await "$child" 20; do
    manages_hosts || continue
    # The job prints this once its survivors have saved.
    if [[ $(<"$scratch/clues") == *": no answer from rank "* ]]; then
      await "$child" 50 && break
      return
    fi
    watch_lock
    if ((SECONDS - beat_at > 3)); then
      job_is_stuck && knows_hosts=true && return
    elif [[ -n $lock ]] && ! $regrouping && ! $stopping; then
      misses=0
      hosts_have_changed && regrouping=true && kill -USR1 "$child"
    fi
  done
  wait "$child" 2>/dev/null
  status=$?
  [[ -z $relay ]] || await "$relay" 20
} 2>/dev/null

was_refused() {
  [[ $status =~ ^(2|126|127)$ ]]
}

has_saved() {
  [[ $(newest_checkpoint) > $checkpoint ]]
}

# Whether all its hosts have got past the start. A job takes the lock once it has opened its data.
launch_has_trained() {
  has_saved || { ! was_refused && [[ -n $lock || -z $run ]]; }
}

# Ends a launcher that was given up. One that reaches all hosts first gets time to end its ranks. An
# mpirun that is already aborting would crash on SIGTERM.
dismiss() {
  ((${#silent[@]} > 0)) || await "$child" 500
  [[ $launcher != srun && -s $scratch/clues ]] || { kill "$child" && await "$child" 100; }
  kill -KILL "$child"
  wait "$child"
} 2>/dev/null
