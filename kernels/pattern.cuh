// The payload's pattern, word for word as src/integrity/pattern.rs defines it.
#pragma once
#include "platform.cuh"

struct Key { u32 words[4]; };

// A table of masks, then one of literals, of `units` units each. Address 0 means none.
struct Stencil { u64 address, units; };

DEVICE Unit plain_unit(const Key& key, u64 unit) {
  Unit steps = {0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F};
  Unit x = u32(unit) * steps + Unit{key.words[0], key.words[1], key.words[2], key.words[3]};
  x[3] += u32(unit >> 32) * 0x165667B1;
  return x ^ (x >> 16);
}

DEVICE Unit through_stencil(const Stencil& stencil, u64 unit, Unit words) {
  if (!stencil.address) return words;
  Global<Unit>* mask = at<Unit>(stencil.address) + unit % stencil.units;
  return (words & mask[0]) | mask[stencil.units];
}

// The word that starts at `position`, out of the unit that holds it.
template <int LANES> DEVICE Word<LANES> word_of(Unit unit, u64 position) {
  if constexpr (LANES == 4) {
    return unit;
  } else {
    Word<2> half = position & 8 ? unit.hi : unit.lo;
    if constexpr (LANES == 2) return half;
    else return {position & 4 ? half.y : half.x};
  }
}

DEVICE u8 byte_of(Unit unit, u64 position) {
  return word_of<1>(unit, position)[0] >> position % 4 * 8;
}
