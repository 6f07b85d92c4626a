# shellcheck shell=bash
# What a cluster offers: its kinds of nodes, and the MPI and CUDA that its modules have loaded.

on_compute_node() {
  [[ -n ${SLURM_JOB_ID-}${PBS_JOBID-}${LSB_JOBID-}${OMPI_COMM_WORLD_RANK-}${PMIX_RANK-}${PMI_RANK-} ]]
}

# refuse_on_compute_node WHAT_IS_MISSING
refuse_on_compute_node() {
  on_compute_node || return 0
  echo "This is a compute node, where nothing is downloaded, and these are missing: $1" >&2
  echo "Run scripts/setup on the login node first, outside any job and with the same modules." >&2
  exit 1
}

has_gpu() {
  nvidia-smi --list-gpus &>/dev/null
}

# find_loaded PROGRAM HOME...: prints the first on PATH or in a HOME's bin/. The system's own comes
# last, and what deps/ holds does not count.
find_loaded() {
  local name=$1 file system='' files
  shift
  mapfile -t files < <(type -aP "$name")
  for file in "${files[@]}" "${@/%//bin/$name}"; do
    case $file in
      "${deps:?}"/*) ;;
      "/usr/bin/$name") [[ " ${files[*]} " != *" $file "* ]] || system=$file ;;
      "/bin/$name") ;; # An empty HOME, or another name of /usr/bin.
      *) [[ ! -x $file ]] || { echo "$file" && return; } ;;
    esac
  done
  echo "$system"
}

# folder_with FILE FOLDER...: prints the first that holds it.
folder_with() {
  local file=$1 folder
  shift
  for folder in "$@"; do
    [[ -z $folder || ! -e $folder/$file ]] || { echo "$folder" && return; }
  done
  return 1
}

# Sets mpicc, mpi_version, mpi_include and mpi_lib, or fails if no Open MPI is at hand.
# shellcheck disable=SC2034 # They are the result.
find_mpi() {
  local folders
  mpicc=$(find_loaded mpicc "${MPI_HOME-}" "${MPI_ROOT-}" "${MPI_DIR-}" "${OPENMPI_ROOT-}" "${EBROOTOPENMPI-}")
  [[ -n $mpicc ]] || return
  if [[ $("$mpicc" --showme:version 2>&1) =~ Open\ MPI\ (([0-9]+)[0-9.]*) ]] && ((BASH_REMATCH[2] >= 4)); then
    mpi_version=${BASH_REMATCH[1]}
    read -ra folders < <("$mpicc" --showme:incdirs)
    mpi_include=$(folder_with mpi.h "${folders[@]}") || return
    read -ra folders < <("$mpicc" --showme:libdirs)
    mpi_lib=$(folder_with libmpi.so "${folders[@]}")
  elif [[ $mpicc == /usr/bin/mpicc ]]; then
    return 1
  else
    # Its mpi.h and mpirun would come before those of any other.
    echo "$mpicc is not Open MPI 4 or later, which Lockstep needs." >&2
    echo "Load an Open MPI in its place (see: module avail), or unload it to have one fetched." >&2
    exit 1
  fi
}

# Sets nvcc, cuda_version, cuda_home and newest_gcc, or fails if no CUDA 12 or later is at hand.
# shellcheck disable=SC2034 # They are the result.
find_cuda() {
  nvcc=$(find_loaded nvcc "${CUDA_HOME-}" "${CUDA_PATH-}" "${CUDA_ROOT-}" "${EBROOTCUDA-}")
  [[ -n $nvcc && $("$nvcc" --version) =~ release\ (([0-9]+)\.[0-9]+) ]] || return
  ((BASH_REMATCH[2] >= 12)) || return
  cuda_version=${BASH_REMATCH[1]}
  cuda_home=$(dirname "$(dirname "$(readlink -f "$nvcc")")")
  newest_gcc=$(sed -n 's/^#if __GNUC__ > \([0-9]*\).*/\1/p' "$cuda_home/include/crt/host_config.h" 2>/dev/null) ||
    true
}

# find_cuda_library NAME: prints the folder whose include/ and lib/ hold cudnn or nccl.
find_cuda_library() {
  local variable folders homes=("$cuda_home")
  for variable in "${1^^}_HOME" "${1^^}_ROOT" "EBROOT${1^^}"; do homes+=("${!variable-}"); done
  IFS=: read -ra folders <<<"${LIBRARY_PATH-}:${LD_LIBRARY_PATH-}"
  folder_with "include/$1.h" "${homes[@]}" "${folders[@]%/lib*}"
}
