#!/usr/bin/env bash
# Gets the last commit as a user would, installs it without CUDA, removes the source and the build,
# and uses the install: release_test.sh archive|clone|subproject
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "$0")")/../common.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/source"
cd "$scratch/source"
# ccache then finds the objects of the checkout's build/, wherever the flags are the same.
export CCACHE_BASEDIR=$PWD

# build_here OPTION...
build_here() {
  meson setup --prefix "$scratch/prefix" "$@" build
  ninja -C build -j "$(compilers)"
}

get_archive() {
  meson dist -C "$build" --allow-dirty --no-tests --formats gztar
  tar --strip-components=1 -xf "$build/meson-dist/lockstep-$(meson introspect --projectinfo "$build" |
    python3 -c 'import json, sys; print(json.load(sys.stdin)["version"])').tar.gz"
  build_here -Dwerror=true -Dcuda=disabled -Dtests=enabled
  meson test -C build --print-errorlogs --num-processes 1
}

get_clone() {
  git clone --quiet "file://$root" .
  build_here -Dwerror=true -Dcuda=disabled
}

# The parent is a debug build, as is Meson's default.
get_subproject() {
  cp -r "$root/test/install/project/." .
  mkdir subprojects
  cat >subprojects/lockstep.wrap <<END
[wrap-git]
url = file://$root
revision = $(git -C "$root" rev-parse HEAD)

[provide]
dependency_names = lockstep
END
  build_here --force-fallback-for=lockstep -Dlockstep:cuda=disabled
  python3 - <<'END'
import json, re
for entry in json.load(open("build/compile_commands.json")):
    if "subprojects" in entry["file"]:
        assert not re.search("lockstep/(test|bench|docs)/", entry["file"]), entry
        assert re.findall(r" -O\w", entry["command"])[-1] == " -O3", entry
END
}

"get_$1"
meson install -C build --quiet
cd "$scratch"
rm -rf source
uses=(train_app pkg-config cmake meson)
# The headers are the same in each install, and slow to check. The `process` suite checks them too.
case $1 in
  archive) uses+=(tools headers) ;;
  clone) uses+=(tools) ;;
  subproject) uses+=(parent) ;;
esac
for use in "${uses[@]}"; do
  echo "== $use, from the $1"
  "$root/test/install/use_install.sh" prefix "$use"
done
