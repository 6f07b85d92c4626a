#!/bin/sh
# seat.sh COMMAND...: says where this rank runs, in the line that seats.py reads, and becomes the
# command. So a sweep records the hardware and binding that each run really had.

GPUS=$(nvidia-smi --query-gpu=uuid,name,driver_version --format=csv,noheader 2>/dev/null) || GPUS=
GPUS=$GPUS awk '
  function first_line(path,  line) {
    getline line < path
    close(path)
    return line
  }

  # A core is named by its first hardware thread, as in `train_app doctor`.
  function cores_of(processors,  ranges, ends, i, last, cpu, siblings, cores) {
    split(processors, ranges, ",")
    for (i in ranges) {
      last = split(ranges[i], ends, "-")
      for (cpu = ends[1] + 0; cpu <= ends[last] + 0; ++cpu) {
        siblings = first_line("/sys/devices/system/cpu/cpu" cpu "/topology/thread_siblings_list")
        cores = cores " " (siblings == "" ? cpu : siblings + 0)
      }
    }
    return cores
  }

  /^Cpus_allowed_list:/ { cores = cores_of($2) }
  /^MemTotal:/ { memory = $2 }
  /^model name/ { cpu = $0; sub(/^[^:]*: */, "", cpu) }

  END {
    gpus = ENVIRON["GPUS"]
    gsub(/\n/, ";", gpus)
    OFS = "\t"
    print "lockstep-seat", ENVIRON["PMIX_RANK"], first_line("/proc/sys/kernel/hostname"),
      first_line("/proc/sys/kernel/random/boot_id"), cores, first_line("/sys/fs/cgroup/cpu.max"),
      ENVIRON["SLURM_CPUS_ON_NODE"], cpu, memory, first_line("/proc/sys/kernel/osrelease"), gpus,
      ENVIRON["CUDA_VISIBLE_DEVICES"], "end"
  }
' /proc/self/status /proc/meminfo /proc/cpuinfo
exec "$@"
