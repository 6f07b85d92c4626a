# shellcheck shell=bash disable=SC2034,SC2154 # The parts of scripts/restart share their variables.
# Chooses the hosts to train on. A host *answers* if the job's own launcher can run `hostname` there.
# It is *proven* if it has trained, and has been in use ever since.

declare -A answers=() failed_at=() proven=() rests_until=()

# probe HOST...: asks them in the background. `has_probed` reads the answers once all are in.
probe() {
  local host ask number=0
  cancel_probe
  probed=("$@")
  rm -f "$scratch"/answer-*
  (
    trap 'kill $(jobs -p); wait; exit' TERM
    for host; do
      ask=("${reach[@]}" --host "$host" -np 1)
      [[ $launcher != srun ]] || ask=(--overlap --mpi=none --nodelist "$host" --nodes 1 --ntasks 1)
      SLURM_OVERLAP=1 timeout --kill-after 0.5 "$probe" "${head[@]}" "${ask[@]}" hostname \
        >"$scratch/answer-$number" &
      ((++number < 64)) || wait -n
    done
    wait
  ) &>/dev/null </dev/null &
  prober=$!
}

cancel_probe() {
  [[ -z $prober ]] || { kill "$prober" && wait "$prober"; } 2>/dev/null
  prober=''
}

# Sets `answers` to the name that each probed host has given itself, and `silent` to the others.
has_probed() {
  local number
  [[ -n $prober ]] && ! kill -0 "$prober" 2>/dev/null || return
  prober='' answers=() silent=()
  for number in "${!probed[@]}"; do
    if [[ -s $scratch/answer-$number ]]; then
      answers[${probed[number]}]=$(tail -n 1 "$scratch/answer-$number")
    else
      silent+=("${probed[number]}")
    fi
  done
}

# Fails if a signal comes first.
probe_all() {
  read_hosts
  probe "${hosts[@]}"
  until has_probed; do
    ! $stopping || return
    pause 0.02
  done
} 2>/dev/null

is_used() {
  [[ " ${used[*]} " == *" $1 "* ]]
}

strike() {
  failed_at[$1]+=" $SECONDS"
}

# Whether the last probe has reached it, and it is not being left time to get ready.
is_available() {
  [[ -n ${answers[$1]-} ]] && ((SECONDS >= ${rests_until[$1]-0}))
}

keeps_failing() {
  local time recent=0
  for time in ${failed_at[$1]-}; do ((SECONDS - time > 3600 || ++recent)); done
  ((recent >= strikes))
}

# choose_hosts HOST...: sets `chosen` to those that do not keep failing. If most do, the fault is not
# theirs.
choose_hosts() {
  local host
  chosen=()
  for host; do keeps_failing "$host" || chosen+=("$host"); done
  ((${#chosen[@]} >= min_hosts && 2 * ${#chosen[@]} >= $#)) || chosen=("$@")
}

# Sets `used` from the last probe of all hosts, or from a later one if too few have answered.
find_hosts() {
  local host alive deadline=$((SECONDS + wait)) said='' waits=false
  while true; do
    alive=()
    for host in "${hosts[@]}"; do ! is_available "$host" || alive+=("$host"); done
    for host in "${silent[@]}"; do proven[$host]=''; done
    [[ ${silent[*]} == "$said" || ${#silent[@]} == 0 ]] || say "no answer from ${silent[*]}."
    ((${#alive[@]} < min_hosts)) || break
    ((SECONDS < deadline)) || { say "too few hosts answer, so it gives up." && exit 69; }
    $waits || say "waiting up to $wait s until $min_hosts of the hosts answer."
    said=${silent[*]} waits=true
    pause 1
    probe_all || return
  done
  choose_hosts "${alive[@]}"
  used=("${chosen[@]}")
  for host in "${alive[@]}"; do is_used "$host" || say "leaving out $host, which keeps failing."; done
}

# If no host answers, the probes may be at fault. They must not end a job that is well.
find_first_hosts() {
  manages_hosts || return 0
  probe_all || return
  if ((${#answers[@]} > 0)); then
    find_hosts
  else
    say "no host answers a probe within $probe s, so the command runs as it is, on all its hosts."
    leave_command_alone
  fi
}

prove_hosts() {
  local host
  has_trained=true proven=()
  for host in "${used[@]}"; do proven[$host]=yes; done
}

# Prints the host that the job or its launcher has named first as the place of the failure.
named_host() {
  local clue host name rank
  read -r clue <"$scratch/clues" || return
  if [[ $clue =~ Process\ name:\ .*[,@]([0-9]+)\]$ ]]; then
    rank=${BASH_REMATCH[1]}
    $by_slot || return
    for host in "${used[@]}"; do (((rank -= ${slots[$host]:-1}) >= 0)) || break; done
    echo "$host"
    return
  fi
  [[ $clue =~ rank\ [0-9]+\ \(([^\)]+)\) || $clue =~ (on\ node|error:|^Node:)\ +([^ :]+) ]] || return
  clue=${BASH_REMATCH[-1]}
  for host in "${used[@]}"; do
    name=${answers[$host]-}
    [[ $clue != "$host" && ${clue%%.*} != "${name%%.*}" ]] || { echo "$host" && return; }
  done
  return 1
}

# Fails once hosts have explained too many failures without a new checkpoint. Their strikes alone
# would lapse, if the job took long enough to fail.
count_loss() {
  ((++losses <= 3 * strikes))
}

# A host answers soon after it has booted, maybe before it has the data or the program. So if a job
# that has trained cannot start, the hosts that are not proven rest. It fails if they are no excuse.
blame_new_hosts() {
  local host new=() hopeful=false
  $has_trained || return
  for host in "${used[@]}"; do
    [[ -z ${proven[$host]-} ]] || continue
    new+=("$host")
    strike "$host"
    keeps_failing "$host" || hopeful=true
  done
  ((${#new[@]} > 0)) || return
  # If too few are left, it waits for these, but not for ever.
  ((${#used[@]} - ${#new[@]} >= min_hosts)) || { $hopeful && count_loss; } || return
  say "the job does not start with ${new[*]}, so it goes on without, for a minute at least."
  # All rest, so that the next launch shows whether the fault was theirs.
  for host in "${hosts[@]}"; do
    [[ -n ${proven[$host]-} ]] || rests_until[$host]=$((SECONDS + 60))
  done
}

# A host that has gone silent during a change of hosts would cause one change after another.
blame_fickle_hosts() {
  local host
  for host in "${silent[@]}"; do
    [[ " ${used[*]} ${wanted[*]} " != *" $host "* ]] || strike "$host"
  done
}

# Counts the failure against the hosts that are lost, or else against those that are new, or else
# against the one that was named. It fails unless that explains the failure.
blame_hosts() {
  local host lost=false unexpected=false
  for host in "${used[@]}"; do
    [[ -z ${answers[$host]-} ]] || continue
    keeps_failing "$host" || unexpected=true
    strike "$host"
    lost=true
  done
  if $lost; then
    # The job itself may bring its hosts down, as by using up their memory.
    $unexpected && count_loss
    return
  fi
  blame_new_hosts && return
  ((${#used[@]} > 1)) && host=$(named_host) || return
  strike "$host"
  # A fault of the job's own would strike one host after another, so only the first is an excuse.
  keeps_failing "$host" && ! $excused && excused=true fruitless=0
}
