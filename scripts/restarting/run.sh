# shellcheck shell=bash disable=SC2154 # The parts of scripts/restart share their variables.
# Reads train_app's `options`, and the folder of its `run`. The batch scripts use this too.

# typed NAME: prints the value of an option on the command line, or fails. The last one counts.
typed() {
  local option previous='' values=()
  for option in "${options[@]}"; do
    [[ $previous != "--$1" ]] || values+=("$option")
    [[ $option != "--$1="* ]] || values+=("${option#*=}")
    previous=$option
  done
  ((${#values[@]} > 0)) && printf %s "${values[-1]}"
}

# configured NAME: prints what follows the key's = in the --config file, or fails.
configured() {
  local LC_ALL=C config line key="[\"']?$1[\"']?"
  # train_app reports a file that it cannot read.
  config=$(typed config) && [[ -f $config && -r $config ]] || return
  while IFS= read -r line || [[ -n $line ]]; do
    [[ ${line#$'\xEF\xBB\xBF'} =~ ^[[:blank:]]*${key}[[:blank:]]*=[[:blank:]]*(.*) ]] || continue
    printf %s "${BASH_REMATCH[1]}"
    return
  done <"$config"
  return 1
}

# Prints the run's folder, or fails. A path in a config file starts at that file's folder.
folder_of_run() {
  local value path literal="^'+([^']+)'" basic='^"+(([^"\\]|\\.)+)"'
  typed out && return
  value=$(configured out) || return
  if [[ $value =~ $literal ]]; then
    path=${BASH_REMATCH[1]}
  elif [[ $value =~ $basic ]]; then
    LC_ALL=C.UTF-8 printf -v path %b "${BASH_REMATCH[1]//\\\"/\"}"
  else
    return 1
  fi
  [[ $path == /* ]] || path=$(dirname -- "$(typed config)")/$path
  printf %s "$path"
}

newest_checkpoint() {
  local all=("$run"/checkpoints/step-*)
  [[ -z $run ]] || echo "${all[-1]}"
}

stamp_of_stop() {
  [[ -z $run ]] || stat --format '%i %y' -- "$run/stopped.json" 2>/dev/null
}
