// The kernels of executor G.
#pragma once
#include "mover.cuh"

constexpr u32 WORKED_BLOCKS_OFFSET = CHECKSUM_SLOTS * CHECKSUM_SLOT_BYTES + 16;

// Any moves, one in each row of blocks, each timed by the GPU's clock if it asks for that.
template <int LANES, int UNROLL> DEVICE void run_table(const Move* __restrict__ table) {
  const Move& move = table[block_row()];
  u32 block = block_index();
#ifdef __HIP__
  // Blocks are dealt to the XCCs in turn. Nothing promises that, so those that work are counted.
  if (move.xccs) {
    block /= move.xccs;
    if (xcc_index() != move.xcc || block >= move.blocks) return;
    if (thread_index() == 0) atomic_increment(move.checksums + WORKED_BLOCKS_OFFSET);
  }
#endif
  if (block >= move.blocks) return;
  if (move.clocks && thread_index() == 0) atomic_max(move.clocks, ~clock_ticks());
  Mover<ANY, ANY>{move, block}.template run<LANES, UNROLL>();
  if (!move.clocks) return;
  // The clock stops only once the writes have arrived.
  fence_system();
  sync_block();
  if (thread_index() == 0) atomic_max(move.clocks + 8, clock_ticks());
}

#define TABLE_KERNEL(BYTES, UNROLL)                                                   \
  KERNEL(UNROLL > 8 ? 512 : 1024) table_w##BYTES##_u##UNROLL(const Move* __restrict__ table) { \
    run_table<BYTES / 4, UNROLL>(table);                                              \
  }
#define TABLE_KERNELS(UNROLL) TABLE_KERNEL(4, UNROLL) TABLE_KERNEL(8, UNROLL) TABLE_KERNEL(16, UNROLL)

TABLE_KERNELS(1) TABLE_KERNELS(2) TABLE_KERNELS(3) TABLE_KERNELS(4) TABLE_KERNELS(5)
TABLE_KERNELS(6) TABLE_KERNELS(7) TABLE_KERNELS(8) TABLE_KERNELS(16)

#ifdef __HIP__
#define KERNEL_FITTING(BLOCKS) KERNEL(1024)
#else
// Left to itself, NVIDIA's assembler spills registers to fit two blocks on a multiprocessor.
#define KERNEL_FITTING(BLOCKS) extern "C" __attribute__((global, launch_bounds(1024, BLOCKS))) void
#endif

// The common routes with 16-byte words have lean kernels of their own.
#define ROUTE_KERNEL(NAME, SOURCES, DESTINATIONS, UNROLL)                         \
  KERNEL_FITTING(UNROLL == 4 ? 1 : 0) NAME##_u##UNROLL(const Move move) { \
    Mover<SOURCES, DESTINATIONS>{move}.run<4, UNROLL>();                          \
  }
#define ROUTE_KERNELS(UNROLL)                                              \
  ROUTE_KERNEL(read, 1, 0, UNROLL) ROUTE_KERNEL(write, 0, 1, UNROLL)       \
  ROUTE_KERNEL(copy, 1, 1, UNROLL) ROUTE_KERNEL(add, 2, 1, UNROLL)

ROUTE_KERNELS(1) ROUTE_KERNELS(2) ROUTE_KERNELS(4) ROUTE_KERNELS(8)
