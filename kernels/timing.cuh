// What a launch costs, and how far the clock that kernels read can be trusted.
#pragma once
#include "latency.cuh"

KERNEL(1024) empty() {}

// What one block saw of the clock.
struct ClockReading { u64 first, last; u32 xcc, finished; };

// `arrivals` is 0, or a count by which the blocks wait for one another first.
struct ClockProbe { u64 readings, arrivals, timeout_ticks; u32 reads, unused; };

KERNEL(64) read_clock(const ClockProbe probe) {
  if (probe.arrivals) {
    atomic_increment(probe.arrivals);
    u64 since = clock_ticks();
    for (u32 polls = 1; load_fresh(probe.arrivals) < block_count(); polls++) {
      if (polls % 1024 == 0 && clock_ticks() - since > probe.timeout_ticks) return;
    }
  }
  u64 first = clock_ticks(), last = first;
  ROLLED for (u32 read = 0; read < probe.reads; read++) {
    // Using each reading makes the next wait for it.
    u64 now = clock_ticks();
    last = now > last ? now : last;
  }
  Global<ClockReading>* reading = at<ClockReading>(probe.readings) + block_index();
  reading->first = first;
  reading->last = last;
  reading->xcc = xcc_index();
  reading->finished = 1;
}
