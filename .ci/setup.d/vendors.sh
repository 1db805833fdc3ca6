# Fetches the vendors' headers and libraries into target/, for `cargo xtask headers` and
# tests/vendors. Source it from the repository's root. It needs pip and micromamba.

vendors=$PWD/target/vendors

fetch_vendor_headers() {
  local into=$vendors/headers
  rm -rf "$into"
  # No package has HIP's headers alone, but Triton's carries those of HIP 7.1.
  python3 -m pip download --quiet --no-deps --only-binary :all: --python-version 3.12 \
    --dest "$into/wheels" triton==3.9.0 nvidia-cuda-runtime-cu12==12.9.79 \
    nvidia-nccl-cu12==2.32.7 nvidia-cufile==1.15.1.6 || return
  python3 - "$into" <<'EOF' || return
import glob, sys, zipfile
wanted = ("triton/backends/amd/include/", "nvidia/cuda_runtime/include/", "nvidia/nccl/include/",
          "nvidia/cu13/include/cufile.h")
for path in glob.glob(sys.argv[1] + "/wheels/*.whl"):
    with zipfile.ZipFile(path) as wheel:
        wheel.extractall(sys.argv[1], [name for name in wheel.namelist() if name.startswith(wanted)])
EOF
  rm -r "$into/wheels"
  mv "$into"/nvidia/{cu13,cuda_runtime}/include/cufile.h
  # nccl.h includes these, and needs only two handles from them.
  touch "$into"/nvidia/nccl/include/cuda_{runtime,fp16,bf16,fp8}.h
}

export BUSMARK_CUDA_INCLUDE=$vendors/headers/nvidia/cuda_runtime/include
export BUSMARK_HIP_INCLUDE=$vendors/headers/triton/backends/amd/include
export BUSMARK_NCCL_INCLUDE=$vendors/headers/nvidia/nccl/include
export BUSMARK_TEST_ROCM=$vendors/conda
export BUSMARK_TEST_CUDA_STUB=$vendors/conda/targets/x86_64-linux/lib/stubs/libcuda.so

if [[ ! -f $BUSMARK_CUDA_INCLUDE/cufile.h || ! -d $BUSMARK_HIP_INCLUDE/hip || ! -d $BUSMARK_NCCL_INCLUDE ]]; then
  fetch_vendor_headers
fi
if [[ ! -f $BUSMARK_TEST_CUDA_STUB || ! -f $BUSMARK_TEST_ROCM/lib/libamdhip64.so.6 ]]; then
  rm -rf "$vendors/conda"
  micromamba create --quiet --yes --prefix "$vendors/conda" --channel conda-forge \
    hip-runtime-amd=6.3.3 cuda-driver-dev_linux-64=12.0.107
fi
