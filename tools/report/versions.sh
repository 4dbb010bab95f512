# shellcheck shell=bash disable=SC2154 # source_dir is that of tools/common.sh
# The software of this machine, and the variables that bear on Tutti.

# print_field NAME COMMAND...
print_field() {
  local name=$1 text
  shift
  text=$("$@" 2>/dev/null) || true
  text=${text:-not found}
  printf '%-16s%s\n' "$name" "${text//$'\n'/$'\n'                }"
}

first_line() { "$@" | sed -n 1p; }

installed_gpu_packages() {
  local names='^(rocm-core|rccl|librccl1|hip-runtime-amd|libamdhip64-[0-9]+|hsa-rocr|amdgpu-dkms|libnccl2?)[0-9.]* '
  { dpkg-query --show --showformat='${Package} ${Version}\n' || rpm --query --all --queryformat '%{NAME} %{VERSION}\n'; } |
    grep -E "$names."
}

amdgpu_version() {
  [[ -d /sys/module/amdgpu ]] && { cat /sys/module/amdgpu/version || echo "the kernel's own"; }
}

kfd_gpus() {
  local node
  for node in /sys/class/kfd/kfd/topology/nodes/*; do
    grep -q '^simd_count [1-9]' "$node/properties" || continue
    echo "node ${node##*/}: $(grep -E '^(gfx_target_version|device_id|location_id|simd_count|fw_version) ' \
      "$node/properties" | xargs)"
  done
}

print_versions() {
  local rocm=${ROCM_PATH:-/opt/rocm}
  local PATH=$PATH:$rocm/bin:/usr/local/cuda/bin
  print_field commit git -C "$source_dir" describe --always --dirty --abbrev=12
  print_field system sed -n 's/^PRETTY_NAME=//p' /etc/os-release
  print_field kernel uname -srvm
  print_field "boot options" grep -oE '\<((amd_|intel_)?iommu[.a-z]*|pci|pcie_[a-z_]+|amdgpu\.[a-z_]+)=[^ ]*' /proc/cmdline
  print_field CPU first_line sed -n 's/^model name\s*: //p' /proc/cpuinfo
  print_field cores nproc
  print_field C++ first_line "${CXX:-c++}" --version
  print_field CMake first_line cmake --version
  print_field MPI first_line mpirun --version
  print_field ROCm cat "$rocm/.info/version"
  print_field HIP hipconfig --version
  print_field nvcc grep release <(nvcc --version 2>/dev/null)
  print_field "GPU packages" installed_gpu_packages
  print_field "amdgpu driver" amdgpu_version
  print_field "NVIDIA driver" first_line cat /proc/driver/nvidia/version
  print_field KFD kfd_gpus
  print_field "NVIDIA GPUs" nvidia-smi --query-gpu=name,pci.bus_id,compute_cap --format=csv,noheader
}

is_secret() { [[ ${1^^} =~ KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH ]]; }

print_variables() {
  local name
  local prefixes='NCCL|RCCL|TUTTI|HIP|HSA|ROCR|ROCM|ROC|AMD|GPU|CUDA|HWLOC|FI'
  for name in $(compgen -e); do
    [[ $name =~ ^(($prefixes)_.*|LD_PRELOAD|LD_LIBRARY_PATH)$ ]] || continue
    if is_secret "$name"; then echo "$name=[hidden]"; else echo "$name=${!name}"; fi
  done
}
