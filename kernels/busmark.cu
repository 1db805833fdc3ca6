// Every kernel, for both vendors. `cargo xtask kernels` compiles this into compiled/.
// src/backends/gpu/abi.rs mirrors the structs.

#if __CUDA_ARCH__ >= 900
// The sm_50 build serves every NVIDIA GPU, so this one holds only what that cannot.
#include "bulk.cuh"
#else
#include "gate.cuh"
#include "integrity.cuh"
#include "latency.cuh"
#include "move.cuh"
#include "on_chip.cuh"
#include "operands.cuh"
#include "split.cuh"
#include "sweep.cuh"
#include "timing.cuh"

static_assert(sizeof(Image) == 320 && sizeof(Verdict) == 32 && sizeof(Move) == 400);
static_assert(sizeof(Timed) == 16 && sizeof(PingPong) == 48 && sizeof(Chase) == 32);
#endif
