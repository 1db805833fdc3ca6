// What the latency kernels share. src/integrity/chain.rs predicts their checksums.
#pragma once
#include "platform.cuh"

constexpr u32 CHAIN_STEP = 0x9E3779B1;

// `finished` stays zero if the other side never answered.
struct Timed { u64 ticks; u32 checksum, finished; };

struct Chase { u64 begin, result; u32 lines, line_bytes, steps, key; };

// The word just loaded picks the next line, so the pattern itself is the chain.
template <class Load> DEVICE void walk(const Chase& chain, Load load) {
  u32 word = chain.key, checksum = 0;
  u64 start = clock_ticks();
  ROLLED for (u32 step = 0; step < chain.steps; step++) {
    u64 line = u64(word + step * CHAIN_STEP) * chain.lines >> 32;
    word = load(chain.begin + line * chain.line_bytes);
    checksum += word;
  }
  Global<Timed>* result = at<Timed>(chain.result);
  result->checksum = checksum;
  result->ticks = clock_ticks() - start;
  result->finished = 1;
}
