#!/usr/bin/env bash
# Installs the host back end with pip, from a wheel and from a git URL, each in a new venv outside the checkout, and
# uses it there. PYTHON needs PyTorch, NumPy, mpi4py and pytest. BUILD_DIRECTORY is relative to the checkout.
#
#   tests/install/wheel_test.sh PYTHON BUILD_DIRECTORY [PYTEST_ARGUMENT...]
#
# Any arguments for pytest run it on the installed wheel.
set -euo pipefail
# shellcheck source=tests/install/common.sh
source "$(dirname "$0")/common.sh"

python=$1
need ccache=ccache git=git
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp "$source_dir"/tests/install/{torch,mpi}_user.py .
unset PYTHONPATH TUTTI_LIBRARY
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 PIP_DISABLE_PIP_VERSION_CHECK=1 NCCL_SOCKET_IFNAME=lo
# With the compiler, flags and relative paths of the other host builds, ccache compiles each file once.
export CXX=${CXX:-c++}
options=(--quiet --no-cache-dir --config-settings={build-dir="$2",cmake.define.{TUTTI_BACKEND=host,TUTTI_WERROR=ON,CMAKE_CXX_COMPILER_LAUNCHER=ccache}})

# use VENV
use() {
  expect 2 'the sum is 3$' "$1/bin/python" -m torch.distributed.run --standalone --nproc-per-node 2 torch_user.py
  expect 3 'the sum is 6$' mpirun --oversubscribe --mca btl 'self,vader' -np 3 "$1/bin/python" mpi_user.py
  expect 1 '^TUTTI_TIMEOUT' "$1/bin/tutti" env
}

say "From a wheel"
CCACHE_BASEDIR=$source_dir "$python" -m pip wheel "${options[@]}" "$source_dir"
"$python" -m venv --system-site-packages --without-pip 'a venv'
'a venv/bin/python' -m pip install --quiet tutti-*-py3-none-linux_*.whl
use 'a venv'
expect 1 'tutti/py.typed' "$python" -m zipfile --list tutti-*.whl
expect 1 ncclGetVersion 'a venv/bin/tutti' run -- "$python" -c 'import ctypes; print(ctypes.CDLL("librccl.so").ncclGetVersion.__name__)'
for subcommand in doctor tune; do expect 1 Usage 'a venv/bin/tutti' "$subcommand" --help; done

say "From a git URL"
clone_head tutti.git
"$python" -m venv --system-site-packages --without-pip from-git
TMPDIR=$work CCACHE_BASEDIR=$work from-git/bin/python -m pip install "${options[@]}" "git+file://$work/tutti.git"
use from-git

if (($# > 2)); then
  say "The tests, on the installed wheel"
  cd "$source_dir"
  "$work/a venv/bin/python" -m pytest -p no:cacheprovider "${@:3}"
fi
