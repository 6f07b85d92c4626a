manual_python = find_program('python3')
manual_env = {
  'LOCKSTEP_BUILD': meson.project_build_root(),
  # These tests are about CPUs, also on a machine with a GPU.
  'CUDA_VISIBLE_DEVICES': '',
}
foreach name : ['manual_pages', 'manual_commands']
  test(
    name,
    manual_python,
    args: ['-B', files(name + '.py')],
    depends: [train_app, examples['own_app'], examples['own_source']],
    env: manual_env,
    is_parallel: false,
    suite: 'process',
  )
endforeach
