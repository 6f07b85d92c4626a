# All that the build and the tests need, for a machine on which you are not root. scripts/setup reads
# this list, one package a line. By hand: conda env create -f environment.yml
name: lockstep
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx=15
  - binutils
  - meson
  - ninja
  - ccache
  - pkg-config
  - cmake
  - curl
  - openmpi=5
  - libhwloc
  # hwloc.pc requires its .pc file.
  - libxml2-devel
  - eigen
  - onednn=3.*=omp*
  - fmt=12
  - nlohmann_json
  - tomlplusplus
  - pcre2
  - libutf8proc
  - xxhash
  - zlib
  - libarchive
  - libcurl
  - hdf5=*=nompi*
  - libjpeg-turbo
  - libpng
  - libtiff
  - libwebp-base
  - freeimage
  - libexif
  - libprotobuf
  - isa-l
  - catch2=3
