// Two copies in one launch: even waves make the first, and odd waves the second. A thread has one
// word, which it copies once for each pass.
#pragma once
#include "mover.cuh"

DEVICE void copy_word(const Move& move, u64 word) {
  u64 position = move.body_begin + word * sizeof(Unit);
  if (position >= move.body_end) return;
  ROLLED for (u32 pass = 0; pass < move.passes; pass++) {
    *at<Unit>(move.buffers[1] + position) = load_streaming<4>(move.buffers[0] + position);
    asm volatile("" ::: "memory");
  }
}

KERNEL(1024) split_copy(const Move even, const Move odd) {
  u64 wave = (u64(block_index()) * block_size() + thread_index()) / wave_size();
  u64 word = wave / 2 * wave_size() + thread_index() % wave_size();
  if (wave % 2 == 0) {
    copy_word(even, word);
  } else {
    copy_word(odd, word);
  }
  if (block_index() != 0) return;
  Mover<1, 1>{even}.edges();
  Mover<1, 1>{odd}.edges();
}
