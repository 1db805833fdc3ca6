// Executor T, for sm_90 on. One thread of each block has the bulk copy unit carry tiles from the
// source into a ring in shared memory, and on to the destination.
#pragma once
#include "chain.cuh"
#include "mover.cuh"

constexpr u32 MAX_STAGES = 8;

extern SHARED __attribute__((aligned(128))) u8 bulk_ring[];

DEVICE u32 shared_address(const void* pointer) {
  return u64((const void __attribute__((address_space(3)))*)pointer);
}

// The barrier's phase ends when the bytes have arrived.
DEVICE void fetch(u32 to, u64 from, u32 bytes, u32 barrier) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :: "r"(barrier), "r"(bytes) : "memory");
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :: "r"(to), "l"(from), "r"(bytes), "r"(barrier) : "memory");
}

DEVICE void await_phase(u32 barrier, u32 parity) {
  u32 arrived;
  do {
    asm volatile("{ .reg .pred done; mbarrier.try_wait.parity.shared::cta.b64 done, [%1], %2;"
                 " selp.u32 %0, 1, 0, done; }"
                 : "=r"(arrived) : "r"(barrier), "r"(parity) : "memory");
  } while (!arrived);
}

// A block with more than one tile needs at least two stages.
KERNEL(1024) bulk_copy(const Move move, u32 tile_bytes, u32 stages) {
  SHARED u64 barriers[MAX_STAGES];
  if (block_index() == 0) Mover<1, 1>{move}.edges();
  if (thread_index() != 0) return;

  u32 ring = shared_address(bulk_ring), first_barrier = shared_address(barriers);
  for (u32 stage = 0; stage < stages; stage++) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(first_barrier + stage * 8));
  }
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");

  u64 step = u64(move.blocks) * tile_bytes;
  u64 to_store = move.body_begin + u64(block_index()) * tile_bytes, to_fetch = to_store;
  auto fetch_into = [&](u32 stage) {
    if (to_fetch >= move.body_end) return;
    u32 bytes = least(tile_bytes, move.body_end - to_fetch);
    fetch(ring + stage * tile_bytes, move.buffers[0] + to_fetch, bytes, first_barrier + stage * 8);
    to_fetch += step;
  };
  ROLLED for (u32 stage = 0; stage < stages; stage++) fetch_into(stage);

  for (u32 stage = 0, previous = MAX_STAGES, parity = 0; to_store < move.body_end; to_store += step) {
    u32 bytes = least(tile_bytes, move.body_end - to_store);
    await_phase(first_barrier + stage * 8, parity);
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
                 :: "l"(move.buffers[1] + to_store), "r"(ring + stage * tile_bytes), "r"(bytes)
                 : "memory");
    // Once the store before this one has read its stage, that stage is free again.
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 1;" ::: "memory");
    if (previous != MAX_STAGES) fetch_into(previous);
    previous = stage;
    if (++stage == stages) stage = 0, parity ^= 1;
  }
  asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}

// A pointer chase in which each load is the smallest bulk copy. It lands in the ring's first bytes.
KERNEL(64) bulk_chase(const Chase chain) {
  u32 node = shared_address(bulk_ring), barrier = node + sizeof(Unit), parity = 1;
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(barrier));
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  walk(chain, [&](u64 address) {
    fetch(node, address, sizeof(Unit), barrier);
    await_phase(barrier, parity ^= 1);
    return *(volatile u32*)bulk_ring;
  });
}
