# Sets `cpu_targets`, with the flags and the needs of each CPU module to build, the fastest first,
# and `linked_cpu`, the name of the one that tests and benchmarks link.
cpu_arch = get_option('cpu_arch')
if host_machine.cpu_family() == 'x86_64'
  marches = cpu_arch == 'all' ? ['x86-64-v4', 'x86-64-v3', 'x86-64'] : [cpu_arch]
elif host_machine.cpu_family() == 'aarch64'
  # The kernels use only NEON, which every 64-bit Arm has.
  marches = [cpu_arch in ['all', 'native'] ? 'armv8-a' : cpu_arch]
else
  error('Lockstep runs on x86-64 and on 64-bit Arm.')
endif

# What a processor is asked for, before a module that may use it is loaded.
x86_features = [
  'sse3', 'ssse3', 'sse4.1', 'sse4.2', 'popcnt', 'avx', 'avx2', 'fma', 'bmi', 'bmi2', 'avx512f',
  'avx512vl', 'avx512bw', 'avx512dq', 'avx512cd', 'avx512vbmi', 'avx512vbmi2', 'avx512vpopcntdq',
  'avx512bitalg', 'avx512vnni', 'avx512bf16', 'gfni', 'sse4a', 'fma4', 'xop',
]

cpu_targets = {}
foreach march : marches
  probe = run_command(cxx.cmd_array(), '-march=' + march, '-dM', '-E', '-xc++', '/dev/null', check: false)
  if probe.returncode() != 0
    error('cpu_arch is "@0@". Give native, all, or an -march that the compiler knows.'.format(cpu_arch))
  endif
  features = []
  foreach feature : x86_features
    if probe.stdout().contains('__@0@__ 1'.format(feature.underscorify().to_upper()))
      features += feature
    endif
  endforeach
  # These are the names in cpu/intrinsics.hpp.
  if host_machine.cpu_family() == 'aarch64'
    name = 'neon'
  elif 'avx512f' in features
    name = 'avx512'
  else
    name = 'avx2' in features ? 'avx2' : 'generic'
  endif
  cpu_targets += {name: {'flags': ['-march=' + march, '-ffp-contract=fast'], 'features': features}}
  linked_cpu = name
endforeach

if marches.length() > 1 and not meson.is_cross_build()
  foreach name, macro : {'avx2': '__AVX2__', 'avx512': '__AVX512BW__'}
    if cxx.get_define(macro, args: '-march=native') != ''
      linked_cpu = name
    endif
  endforeach
endif
summary('CPU modules', cpu_targets.keys(), list_sep: ', ')
