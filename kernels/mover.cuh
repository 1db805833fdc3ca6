// The work of executors G and T: every destination gets the sum of the sources, or the pattern if there are none.
#pragma once
#include "pattern.cuh"

// Checksums are spread over this many cache lines, so that adding to them is no bottleneck.
constexpr u32 CHECKSUM_SLOTS = 64, CHECKSUM_SLOT_BYTES = 128;
constexpr int ANY = -1;

// Positions and strides are in bytes, and the same in every buffer. Words cover the body; the
// few bytes of payload on either side of it go one by one.
struct Move {
  u64 begin, body_begin, body_end, end;
  u64 block_stride, wave_stride, unroll_stride, sweep_stride;
  u32 blocks, passes, sources, destinations, stream_loads, stream_stores;
  u64 checksums;
  // Where a launch of several moves leaves this one's complemented start and its end.
  u64 clocks;
  Key key;
  Stencil stencil;
  // The sources, then the destinations.
  u64 buffers[32];
  // On AMD, a table's move with `xccs` set has that many times its blocks, and runs on one XCC.
  u32 xcc, xccs;
};

// A kernel that fixes its counts of sources and destinations loses the loops over them.
template <int SOURCES, int DESTINATIONS> struct Mover {
  const Move& move;
  u32 block = block_index();
  u32 checksum = 0;

  __attribute__((device)) u32 sources() { return SOURCES == ANY ? move.sources : SOURCES; }
  __attribute__((device)) u32 destinations() {
    return DESTINATIONS == ANY ? move.destinations : DESTINATIONS;
  }

  template <int LANES, int COUNT, bool FIRST>
  __attribute__((device, always_inline)) void load(Word<LANES> (&words)[COUNT], u64 from) {
    if (move.stream_loads) {
      UNROLLED for (int i = 0; i < COUNT; i++, from += move.unroll_stride) {
        words[i] = (FIRST ? 0 : words[i]) + load_streaming<LANES>(from);
      }
    } else {
      UNROLLED for (int i = 0; i < COUNT; i++, from += move.unroll_stride) {
        words[i] = (FIRST ? 0 : words[i]) + *at<Word<LANES>>(from);
      }
    }
  }

  template <int LANES, int COUNT>
  __attribute__((device, always_inline)) void store(Word<LANES> (&words)[COUNT], u64 to) {
    if (move.stream_stores) {
      UNROLLED for (int i = 0; i < COUNT; i++, to += move.unroll_stride) {
        store_streaming<LANES>(to, words[i]);
      }
    } else {
      UNROLLED for (int i = 0; i < COUNT; i++, to += move.unroll_stride) {
        *at<Word<LANES>>(to) = words[i];
      }
    }
  }

  // All COUNT loads are in flight before the first store. Only single words take a stencil.
  template <int LANES, int COUNT> __attribute__((device, always_inline)) void words(u64 position) {
    Word<LANES> words[COUNT];
    if (sources() == 0) {
      UNROLLED for (int i = 0; i < COUNT; i++) {
        u64 here = position + i * move.unroll_stride;
        Unit unit = plain_unit(move.key, here / 16);
        if (COUNT == 1) unit = through_stencil(move.stencil, here / 16, unit);
        words[i] = word_of<LANES>(unit, here);
      }
    } else {
      load<LANES, COUNT, true>(words, move.buffers[0] + position);
      ROLLED for (u32 s = 1; s < sources(); s++) {
        load<LANES, COUNT, false>(words, move.buffers[s] + position);
      }
    }
    if (destinations() == 0) {
      UNROLLED for (int i = 0; i < COUNT; i++) checksum += lane_sum<LANES>(words[i]);
    }
    ROLLED for (u32 d = 0; d < destinations(); d++) {
      store<LANES, COUNT>(words, move.buffers[sources() + d] + position);
    }
  }

  template <int LANES, int UNROLL> __attribute__((device, always_inline)) void body() {
    u64 position = move.body_begin + block * move.block_stride +
                   thread_index() / wave_size() * move.wave_stride +
                   thread_index() % wave_size() * LANES * 4;
    if (UNROLL == 1 || sources() > 0 || !move.stencil.address) {
      ROLLED for (; position + (UNROLL - 1) * move.unroll_stride < move.body_end;
                  position += move.sweep_stride) {
        words<LANES, UNROLL>(position);
      }
    }
    if (UNROLL == 1) return;
    ROLLED for (; position < move.body_end; position += move.sweep_stride) {
      u64 end = least(position + UNROLL * move.unroll_stride, move.body_end);
      ROLLED for (u64 here = position; here < end; here += move.unroll_stride) words<LANES, 1>(here);
    }
  }

  __attribute__((device, always_inline)) void edges() {
    u32 head = move.body_begin - move.begin, tail = move.end - move.body_end;
    ROLLED for (u32 i = thread_index(); i < head + tail; i += block_size()) {
      u64 position = i < head ? move.begin + i : move.body_end + (i - head);
      u32 lane = 0;
      if (sources() == 0) {
        Unit unit = through_stencil(move.stencil, position / 16, plain_unit(move.key, position / 16));
        lane = word_of<1>(unit, position)[0];
      }
      ROLLED for (u32 s = 0; s < sources(); s++) lane += *at<u32>(move.buffers[s] + position / 4 * 4);
      checksum += lane & 0xFF << position % 4 * 8;
      ROLLED for (u32 d = 0; d < destinations(); d++) {
        *at<u8>(move.buffers[sources() + d] + position) = lane >> position % 4 * 8;
      }
    }
  }

  __attribute__((device, always_inline)) void hand_in_checksum() {
    u32 slot = (block + thread_index() / wave_size() * 8) % CHECKSUM_SLOTS;
    add_from_wave(move.checksums + slot * CHECKSUM_SLOT_BYTES, checksum);
  }

  template <int LANES, int UNROLL> __attribute__((device, always_inline)) void run() {
    u32 pass = 0;
    ROLLED do {
      body<LANES, UNROLL>();
      if (block == 0) edges();
      // Keeps the compiler from merging passes.
      asm volatile("" ::: "memory");
    } while (++pass < move.passes);
    if (destinations() == 0) hand_in_checksum();
  }
};
