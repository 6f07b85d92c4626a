# shellcheck shell=bash
# conda-forge's packages, in a folder of the checkout.

# Prints the packages of environment.yml, one a line.
environment_packages() {
  sed -n '/^dependencies:/,$s/^ *- *//p' "${root:?}/environment.yml"
}

# Prints the package manager, or says how to get one and fails.
find_conda() {
  local program
  for program in micromamba "${MAMBA_EXE-}" mamba conda "${CONDA_EXE-}"; do
    type -P "$program" && return
  done
  cat >&2 <<'END'
Libraries are missing, and apt cannot install them here. conda-forge has them all and needs no root,
but neither micromamba, mamba nor conda is on PATH. Load your cluster's module for one (it is often
called miniforge or anaconda), or put micromamba, a single file, on PATH as the Mamba project's
installation guide describes. Then try again.
END
  return 1
}

# make_environment FOLDER PACKAGE...: does nothing if the folder was made from this list.
make_environment() {
  local folder=$1 conda wanted
  shift
  wanted=$(printf '%s\n' "$folder" "$@")
  [[ ! -f $folder/made-from || $(<"$folder/made-from") != "$wanted" ]] || return 0

  if [[ $folder == *[[:space:]]* ]]; then
    echo "conda-forge's compiler cannot work in a path with spaces. Move the checkout: $root" >&2
    exit 1
  fi
  refuse_on_compute_node "conda-forge's packages"
  conda=$(find_conda) || exit
  echo "Installing with $conda: $*"
  # Only what the manager's own cache lacks is downloaded again.
  rm -rf "$folder" "${deps:?}/activate"
  if ! "$conda" create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$@"; then
    echo "$conda has failed. Check that this node can reach conda-forge, and try again." >&2
    exit 1
  fi
  echo "$wanted" >"$folder/made-from"
}
