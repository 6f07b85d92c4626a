# shellcheck shell=bash disable=SC2034,SC2154 # The parts of scripts/restart share their variables.
# Reads the hosts from the launcher's command, and rewrites it for some of them.

declare -A slots=() lines=()

# Splits the command into `head` (up to the launcher), `flags` (its options, but for hosts and ranks)
# and the `rest`. `reach` has the options that a probe needs. `launcher` stays empty if the command
# places its ranks in a way that cannot be changed.
split_command() {
  local words=("${options[@]}") count
  launcher='' head=() flags=() reach=() ranks='' host_list='' host_file='' by_slot=true
  while ((${#words[@]} > 0)) && [[ -z $launcher ]]; do
    [[ ! ${words[0]##*/} =~ ^(mpirun|mpiexec|srun)(\.openmpi)?$ ]] || launcher=${BASH_REMATCH[1]}
    head+=("${words[0]}")
    words=("${words[@]:1}")
  done
  [[ " ${words[*]} " != *" : "* ]] || launcher=''
  if [[ $launcher == srun && " ${words[*]} " =~ \ (-[NnwxF]|--(nodes|ntasks|nodelist|exclude)[\ =]) ]]; then
    launcher=''
  fi
  while [[ $launcher == mpi* && ${words[0]-} == -* && ${words[0]} != -- ]]; do
    local name=${words[0]#-} value=${words[1]-}
    name=${name#-} count=2
    [[ $name != *=* ]] || value=${name#*=} name=${name%%=*} count=1
    case $name in
      n | np | c) ranks=$value ;;
      H | host) host_list+=${host_list:+,}$value ;;
      hostfile | machinefile) host_file=$value ;;
      rf | rankfile | app) launcher='' ;;
      *mca) count=3 && reach+=("${words[@]:0:3}") ;;&
      prefix | tune | am | launch-agent | x) reach+=("${words[@]:0:count}") ;;&
      allow-run-as-root | noprefix) count=1 && reach+=("${words[0]}") ;;&
      map-by | rank-by | N | npernode | npersocket | ppr | bynode) by_slot=false ;;&
      *mca | prefix | tune | am | launch-agent | x | map-by | rank-by | N | npernode | ppr | \
        npersocket | bind-to | cpu-list | cpu-set | cpus-per-* | wd | wdir | path | timeout | \
        stdin | output | output-filename | display | report-pid | report-uri | report-events | \
        tmpdir | runtime-options | preload-files | xterm | xml-file | personality | ompi-server)
        flags+=("${words[@]:0:count}")
        ;;
      *) count=1 && flags+=("${words[0]}") ;;
    esac
    words=("${words[@]:count}")
  done
  [[ -z $host_list || -z $host_file ]] && [[ $ranks =~ ^([1-9][0-9]*)?$ ]] || launcher=''
  rest=("${words[@]}")
}

# add_host NAME SLOTS [LINE]
add_host() {
  [[ -n ${slots[$1]-} ]] || hosts+=("$1")
  slots[$1]=$((${slots[$1]:-0} + 10#$2))
  lines[$1]+=${3-}$'\n'
}

# Sets `hosts`, their `slots`, and their `lines` in the host file, which may have changed.
read_hosts() {
  local entry name counts=() each
  # An editor may be replacing it just now.
  [[ -z $host_file || -s $host_file ]] || return 0
  hosts=() slots=() lines=()
  [[ -n $launcher ]] || return 0
  if [[ -n $host_file ]]; then
    while IFS= read -r entry || [[ -n $entry ]]; do
      read -r name _ <<<"${entry%%#*}"
      [[ -n $name ]] || continue
      [[ ${entry%%#*} =~ [[:blank:]]slots[[:blank:]]*=[[:blank:]]*([0-9]+) ]]
      add_host "$name" "${BASH_REMATCH[1]:-1}" "$entry"
    done <"$host_file"
  elif [[ -n $host_list ]]; then
    IFS=, read -ra counts <<<"$host_list"
    for entry in "${counts[@]}"; do
      [[ $entry =~ ^([^:+]+)(:([0-9]+))?$ ]] || { hosts=() && return 0; }
      add_host "${BASH_REMATCH[1]}" "${BASH_REMATCH[3]:-1}"
    done
  elif [[ -n ${SLURM_JOB_NODELIST-} ]]; then
    # Such as 2(x3),1.
    IFS=, read -ra each <<<"${SLURM_TASKS_PER_NODE-}"
    for entry in "${each[@]}"; do
      [[ $entry =~ ^([0-9]+)(\(x([0-9]+)\))?$ ]] || continue
      for _ in $(seq "${BASH_REMATCH[3]:-1}"); do counts+=("${BASH_REMATCH[1]}"); done
    done
    for name in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
      add_host "$name" "${counts[${#hosts[@]}]:-1}"
    done
  fi
}

# Whether there is a choice of hosts, or may come to be one.
manages_hosts() {
  ((${#hosts[@]} > 1)) || [[ -n $host_file && ${#hosts[@]} -gt 0 ]]
}

leave_command_alone() {
  launcher='' host_file='' first_hosts='' hosts=() used=() silent=()
}

slots_of() {
  local host total=0
  for host; do ((total += ${slots[$host]})); done
  echo "$total"
}

# Sets `command` to run on the hosts in `used`. Each keeps the share of ranks that it had at first.
place_command() {
  local host entries=() total
  command=("${options[@]}")
  [[ ${used[*]} != "$first_hosts" || ${hosts[*]} != "$first_hosts" ]] || return 0
  total=$(slots_of "${used[@]}")
  if [[ $launcher == srun ]]; then
    command=("${head[@]}" --nodelist "$(IFS=, && echo "${used[*]}")" --nodes "${#used[@]}")
    command+=(--ntasks "$total" "${rest[@]}")
    return
  fi
  command=("${head[@]}")
  [[ -z $ranks ]] || command+=(-np $(((ranks * total + first_slots - 1) / first_slots)))
  if [[ -n $host_file ]]; then
    for host in "${used[@]}"; do printf %s "${lines[$host]}"; done >"$scratch/hosts"
    command+=(--hostfile "$scratch/hosts")
  else
    for host in "${used[@]}"; do entries+=("$host:${slots[$host]}"); done
    command+=(--host "$(IFS=, && echo "${entries[*]}")")
  fi
  command+=("${flags[@]}" "${rest[@]}")
}
