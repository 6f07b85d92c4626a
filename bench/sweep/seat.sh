#!/bin/sh
# seat.sh COMMAND...: says where this rank runs, runs the command, and says how busy its cores were,
# in the lines that seats.py reads. So a sweep records the hardware, binding and load that each run
# really had.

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

# Prints three times in seconds: the machine's uptime, the time in which this rank's processors were
# busy or were taken by a hypervisor, and the time that this shell's children have used. Interrupts
# are left out, since the job's own messages cause them.
clocks() {
  LC_ALL=C awk -v ticks="$(getconf CLK_TCK)" '
    FILENAME == "/proc/uptime" { uptime = $1 }
    FILENAME ~ /[0-9]\/stat$/ { children = $16 + $17 }
    /^Cpus_allowed_list:/ {
      split($2, ranges, ",")
      for (i in ranges) {
        last = split(ranges[i], ends, "-")
        for (cpu = ends[1] + 0; cpu <= ends[last] + 0; ++cpu) allowed["cpu" cpu] = 1
      }
    }
    FILENAME == "/proc/stat" && $1 in allowed { busy += $2 + $3 + $4 + $9 }
    END { printf "%.2f %.2f %.2f", uptime, busy / ticks, children / ticks }
  ' /proc/uptime "/proc/$$/stat" /proc/self/status /proc/stat
}

# A launcher signals the command too, and must not take this shell's end for the rank's.
trap : TERM USR1
before=$(clocks)
"$@"
status=$?
echo "lockstep-load ${PMIX_RANK:-0} $before $(clocks) end"
exit "$status"
