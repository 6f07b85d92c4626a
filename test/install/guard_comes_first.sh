#!/usr/bin/env bash
# The check of the processor must be LIBRARY's first constructor, since any other may be built for
# instructions that the processor lacks.
set -euo pipefail

array=$(objdump --section-headers "$1" | awk '$2 == ".init_array" { print $4 }')
first=$(objdump --dynamic-reloc "$1" | awk -v array="$array" '$1 == array { print $3 }')
name=$(addr2line --functions --exe "$1" "${first#*+}")
echo "The first constructor is $name"
[[ $name == *require_instructions* ]]
