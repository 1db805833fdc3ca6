// The rate of shared memory. Each block passes over its own tile again and again; the tile comes
// from the source, or goes to the destination, once, which is what lets it be checked.
#pragma once
#include "mover.cuh"

constexpr u32 TILE_THREADS = 512, TILE_UNROLL = 4, TILE_UNITS = TILE_THREADS * TILE_UNROLL;

#define EACH_SLOT(slot) \
  UNROLLED for (u32 i = 0, slot = thread_index(); i < TILE_UNROLL; i++, slot += TILE_THREADS)

DEVICE u64 position_of(const Move& move, u32 slot) {
  return move.begin + (u64(block_index()) * TILE_UNITS + slot) * 16;
}

KERNEL(TILE_THREADS) on_chip_read(const Move move) {
  SHARED volatile Unit tile[TILE_UNITS];
  Mover<1, 0> mover{move};
  EACH_SLOT(slot) tile[slot] = *at<Unit>(move.buffers[0] + position_of(move, slot));
  for (u32 pass = 0; pass < move.passes; pass++) {
    EACH_SLOT(slot) mover.checksum += lane_sum<4>(tile[slot]);
  }
  mover.hand_in_checksum();
}

KERNEL(TILE_THREADS) on_chip_write(const Move move) {
  SHARED volatile Unit tile[TILE_UNITS];
  Unit units[TILE_UNROLL];
  EACH_SLOT(slot) {
    u64 unit = position_of(move, slot) / 16;
    units[i] = through_stencil(move.stencil, unit, plain_unit(move.key, unit));
  }
  for (u32 pass = 0; pass < move.passes; pass++) {
    EACH_SLOT(slot) tile[slot] = units[i];
  }
  EACH_SLOT(slot) *at<Unit>(move.buffers[0] + position_of(move, slot)) = tile[slot];
}
