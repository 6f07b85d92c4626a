# Finds CUDA, cuDNN and NCCL. With cuda=auto, a build that lacks any of them is for CPUs only.
fs = import('fs')
wanted = get_option('cuda')
has_cuda = add_languages('cuda', required: wanted, native: false)
if has_cuda and meson.get_compiler('cuda').version().version_compare('<12')
  assert(not wanted.enabled(), 'nvcc is older than CUDA 12. Load a newer one.')
  has_cuda = false
endif
if has_cuda
  # Whatever used Meson's own dependency on CUDA would be linked by nvcc, which lacks options that we
  # need. So the libraries are found as the C++ compiler's, beside nvcc.
  nvcc = find_program(meson.get_compiler('cuda').cmd_array()[-1])
  toolkit = fs.parent(fs.parent(run_command('realpath', nvcc, check: true).stdout().strip()))
  if not fs.exists(toolkit / 'include/cuda_runtime.h')
    # conda-forge's layout.
    toolkit = toolkit / 'targets' / (host_machine.cpu_family() == 'aarch64' ? 'sbsa-linux' : 'x86_64-linux')
  endif
  found = {}
  foreach name : ['cudart', 'cublasLt', 'cudnn', 'nccl']
    part = cxx.find_library(name, dirs: [toolkit / 'lib64', toolkit / 'lib'], required: wanted)
    has_cuda = has_cuda and part.found()
    found += {name: part}
  endforeach
  # include_directories() refuses a toolkit that lies in the checkout.
  cuda_headers = declare_dependency(compile_args: '-isystem' + toolkit / 'include')
  cuda_runtime = declare_dependency(dependencies: [cuda_headers, found['cudart']])
  cudnn = found['cudnn']
endif
summary('GPU back end', has_cuda, bool_yn: true)
