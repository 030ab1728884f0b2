# Sourced by examples/run, tests/run and .ci/run. Sets `root` to the top of the repository.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# The packages of .cmake/packages.txt whose part matches a pattern, such as 'library|command'.
packages_for() { awk -v parts="^($1)\$" '!/^#/ && $2 ~ parts { print $1 }' "$root/.cmake/packages.txt"; }

# What the libraries and the programs need, by Debian's names. nvcc hands its host code to g++.
build_packages=(
  clang-19 g++ cmake ninja-build ccache $(packages_for '.*') libopenmpi-dev openmpi-bin
  dataset-fashion-mnist
)

# Installs those of the named packages that are missing, saying first which they are.
install_missing() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This system has no apt. Going on as if it had the equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "There is no sudo here. As root, run: apt-get install ${missing[*]}" >&2
      return 1
    fi
    as_root=(sudo)
  fi
  echo "Installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Installs the named versions from PyPI into build/python-tools, unless they are there.
install_python_tools() {
  local tools=$root/build/python-tools package
  install_missing python3 python3-venv
  [[ -x $tools/bin/pip ]] || python3 -m venv "$tools"
  for package in "$@"; do
    [[ -d $(echo "$tools"/lib/*/site-packages/"${package/==/-}".dist-info) ]] && continue
    echo "Installing with pip, into $tools: $package" >&2
    "$tools/bin/pip" install --quiet --disable-pip-version-check "$package" >&2
  done
}

# Installs what the Python package needs. With `with_python`, CMake then builds it or fails.
install_python_build_tools() {
  install_missing python3-dev
  install_python_tools numpy==2.4.6 gymnasium==1.2.3 nanobind==3.1.0 tqdm==4.70.2
}
with_python=(-DTROUPE_PYTHON=ON -DPython_EXECUTABLE="$root/build/python-tools/bin/python"
  -DCMAKE_REQUIRE_FIND_PACKAGE_Python=ON -DCMAKE_REQUIRE_FIND_PACKAGE_nanobind=ON)

# One compiler for each CPU, as far as a gigabyte of memory for each allows.
build_jobs() {
  local cpus gigabytes
  cpus=$(nproc)
  gigabytes=$(awk '/^MemAvailable/ { print int($2 / 1048576) }' /proc/meminfo)
  ((gigabytes >= 1)) || gigabytes=1
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((cpus < gigabytes ? cpus : gigabytes))}"
}

# Runs a build or a linter. With huge pages, compilers take fewer page faults.
with_huge_pages() { GLIBC_TUNABLES=glibc.malloc.hugetlb=1 "$@"; }
