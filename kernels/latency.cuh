// Latencies, timed by the GPU's clock in one thread.
#pragma once
#include "chain.cuh"

// Flags start at `key`. Lap 0 is a handshake, and the clock runs over laps 1 to `laps`.
// `source` is 0 or a word to load on every lap, and `result` is 0 on the answering side.
struct PingPong { u64 ours, theirs, source, result, timeout_ticks; u32 key, laps; };

// These go to the memory itself, past any cache that could hide another GPU's write.
DEVICE u32 load_fresh(u64 address) { return __atomic_load_n(at<u32>(address), __ATOMIC_RELAXED); }
DEVICE void store_now(u64 address, u32 value) {
  __atomic_store_n(at<u32>(address), value, __ATOMIC_RELAXED);
}

// Waits for any change, so that a damaged flag shows in the checksum rather than as a stall.
DEVICE bool await_change(const PingPong& side, u32& seen) {
  u64 since = 0;
  for (u32 polls = 1;; polls++) {
    u32 now = load_fresh(side.theirs);
    if (now != seen) return seen = now, true;
    if (polls % 1024) continue;
    if (!since) since = clock_ticks();
    if (clock_ticks() - since > side.timeout_ticks) return false;
  }
}

// The ping side sends a new value on every lap, and the pong side echoes what it saw. The checksum
// has the bits in which any echo differed: in a sum, a bit that always flips could cancel out.
// Each block is one side, so that a GPU's sides run at once however few queues it has.
KERNEL(64) ping_pong(const PingPong* __restrict__ sides) {
  const PingPong side = sides[block_index()];
  u32 seen = side.key, checksum = 0, first_load = side.source ? load_fresh(side.source) : 0;
  u64 start = 0;
  for (u64 lap = 0; lap <= side.laps; lap++) {
    if (!side.result && !await_change(side, seen)) return;
    u32 fresh = side.key + u32(lap + 1) * CHAIN_STEP, value = side.result ? fresh : seen;
    if (side.source) value += load_fresh(side.source) - first_load;
    store_now(side.ours, value);
    if (side.result && !await_change(side, seen)) return;
    checksum |= seen ^ fresh;
    if (lap == 0) start = clock_ticks();
  }
  if (!side.result) return;
  Global<Timed>* result = at<Timed>(side.result);
  result->ticks = clock_ticks() - start;
  result->checksum = checksum;
  result->finished = 1;
}

KERNEL(64) chase(const Chase chain) {
  walk(chain, [](u64 address) { return load_fresh(address); });
}
