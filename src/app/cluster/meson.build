app_cluster_sources = files(
  'doctor.cpp',
)
