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
  - eigen
  - onednn=3.*=omp*
  - cli11
  - fmt=12
  - nlohmann_json
  - tomlplusplus
  - pcre2
  - libutf8proc
  - xxhash
  - zlib
  - libarchive
  - libjpeg-turbo
  - libpng
  - libtiff
  - libwebp-base
  - freeimage
  - libexif
  - libprotobuf
  - isa-l
  - catch2=3
