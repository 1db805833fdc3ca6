// The data of collectives, element for element as src/integrity/operands.rs defines it.
#pragma once
#include "integrity.cuh"

// `count` elements for each row of the grid. `rank` is a rank, BY_ROW or REDUCED. A float is
// multiplied by the scale of its width, which divides a reduced average.
struct Operands {
  u64 address, count, first, poison;
  f64 double_scale;
  f32 single_scale;
  u32 key[2], rank, ranks, rule, encoding, window, masks[2], terms[3], tolerance;
};

constexpr u32 OPERANDS_BY_ROW = 0xFFFFFFFE, OPERANDS_REDUCED = 0xFFFFFFFF;
enum Rule { WRAPPING_SUM, EXACT_SUM, AVERAGE, PRODUCT, MIN, MAX };
enum Encoding { INTEGER, F16, BF16, F32, F64 };

template <int BYTES> struct Element { using Bits = u32; };
template <> struct Element<8> { using Bits = u64; };

// The two random numbers of an element. The elements of one word have those of the first, rotated.
struct Random { u32 a, b; };

DEVICE Random random_of(const Operands& of, u32 state, u32 rotation) {
  u32 a = (state ^ state >> 16) * 0x7FEB352D;
  a ^= a >> 15;
  u32 b = (a ^ of.key[1]) * 0x846CA68B;
  return {__builtin_rotateright32(a, rotation), __builtin_rotateright32(b ^ b >> 16, rotation)};
}

// How often an element of a wrapping sum holds each of the two.
struct Multiples { u32 bases, steps; };

DEVICE Multiples multiples_of(const Operands& of, u32 rank) {
  return rank == OPERANDS_REDUCED ? Multiples{of.terms[0], of.terms[1]} : Multiples{1, rank};
}

// Four bytes of a wrapping sum. Every other byte is done at once, since a product takes 16 bits.
DEVICE u32 wrapping_bytes(Random random, Multiples times) {
  u32 bases = times.bases & 255, steps = times.steps & 255;
  auto alternate = [&](u32 ones) {
    u32 with_odd_step = (random.a & 255 * ones) * bases + ones * steps & 255 * ones;
    return with_odd_step + (random.b & 254 * ones) * steps & 255 * ones;
  };
  return alternate(0x00010001) | alternate(0x01000100);
}

// The number that a rank contributes, or their reduction.
template <class Bits> DEVICE Bits number(const Operands& of, u32 rule, u32 rank, Random random) {
  auto [a, b] = random;
  if (rule == WRAPPING_SUM) {
    auto [bases, steps] = multiples_of(of, rank);
    return Bits(u64(b) << 32 | a) * bases + Bits(u64(a) << 32 | b | 1) * steps;
  }
  u32 low = a & of.masks[0], step = b & of.masks[1];
  if (rank == OPERANDS_REDUCED) return low * of.terms[0] + step * of.terms[1] + of.terms[2];
  u32 chosen = u64(b) * of.ranks >> 32;
  u32 place = rank >= chosen ? rank - chosen : rank + of.ranks - chosen;
  if (rule <= AVERAGE) return place < of.window ? low + 1 + step * place : 0;
  if (rule == PRODUCT) return place == 0 ? low + 1 : place == 1 ? 2 : 1;
  return (a + b * place & of.masks[0]) + ((place == 0) == (rule == MAX) ? of.masks[0] + 1 : 0);
}

template <int BYTES> DEVICE auto element(const Operands& of, u32 rule, u32 encoding, u32 rank, Random random) {
  using Bits = typename Element<BYTES>::Bits;
  Bits value = number<Bits>(of, rule, rank, random);
  if (BYTES == 1 || encoding == INTEGER) {
    return Bits(rule == AVERAGE && rank == OPERANDS_REDUCED ? u32(value) / of.ranks : value);
  } else if constexpr (BYTES == 8) {
    return __builtin_bit_cast(u64, u32(value) * of.double_scale);
  } else {
    f32 single = value * of.single_scale;
    // The factor is the difference between the biases of the two exponents.
    if (BYTES == 2 && encoding == F16) return __builtin_bit_cast(u32, single * 0x1p-112f) >> 13;
    return __builtin_bit_cast(u32, single) >> (32 - 8 * BYTES);
  }
}

// The unit of a row that starts with element number `index`. Rows start at a unit of their source.
template <int BYTES> DEVICE Unit unit_of(const Operands& of, u32 rule, u32 encoding, u32 rank, u64 index) {
  constexpr int PER_DRAW = BYTES < 4 ? 4 / BYTES : 1;
  u64 draw = (of.first + index) / PER_DRAW;
  u32 state = u32(draw) * 0x9E3779B1 + u32(draw >> 32) * 0x165667B1 + of.key[0];
  Unit unit = 0;
  UNROLLED for (int lane = 0; lane < 16 / BYTES; lane++) {
    u32 shift = lane * BYTES % 4 * 8;
    Random random = random_of(of, state + lane / PER_DRAW * 0x9E3779B1, shift);
    if (BYTES == 1 && rule == WRAPPING_SUM) {
      if (shift == 0) unit[lane / 4] = wrapping_bytes(random, multiples_of(of, rank));
      continue;
    }
    auto bits = element<BYTES>(of, rule, encoding, rank, random);
    if constexpr (BYTES == 8) {
      unit[2 * lane] = bits;
      unit[2 * lane + 1] = bits >> 32;
    } else {
      unit[lane * BYTES / 4] |= (bits & ~0u >> (32 - 8 * BYTES)) << shift;
    }
  }
  return unit;
}

// Results, and the inputs of sums, get code without a branch, so that it keeps up with the memory.
template <int BYTES> DEVICE Unit unit_of(const Operands& of, u64 index) {
  u32 rank = of.rank == OPERANDS_BY_ROW ? block_row() : of.rank;
  if (of.rule == WRAPPING_SUM) return unit_of<BYTES>(of, WRAPPING_SUM, INTEGER, rank, index);
  bool is_reduced = rank == OPERANDS_REDUCED;
  if (is_reduced ? of.rule == AVERAGE && of.encoding == INTEGER : of.rule > AVERAGE) {
    return unit_of<BYTES>(of, of.rule, of.encoding, rank, index);
  }
  auto in = [&](u32 encoding) __attribute__((always_inline)) {
    if (is_reduced) return unit_of<BYTES>(of, EXACT_SUM, encoding, OPERANDS_REDUCED, index);
    return unit_of<BYTES>(of, EXACT_SUM, encoding, rank, index);
  };
  if constexpr (BYTES == 2) return of.encoding == F16 ? in(F16) : in(BF16);
  else return BYTES == 1 || of.encoding == INTEGER ? in(INTEGER) : in(BYTES == 4 ? F32 : F64);
}

#define EACH_UNIT_OF_ROW(index, address, of)                                                   \
  for (u64 index = (u64(block_index()) * block_size() + thread_index()) * (16 / BYTES), address; \
       address = of.address + (block_row() * of.count + index) * BYTES, index < of.count;        \
       index += u64(block_count()) * block_size() * (16 / BYTES))

// The last unit is written whole, since every buffer is padded.
template <int BYTES> DEVICE void fill_operands(const Operands& of) {
  EACH_UNIT_OF_ROW(index, address, of) *at<Unit>(address) = unit_of<BYTES>(of, index) ^ u32(of.poison);
}

template <int BYTES> DEVICE u64 lane_of(Unit unit, u32 lane) {
  if constexpr (BYTES == 8) return lane ? u64(unit.w) << 32 | unit.z : u64(unit.y) << 32 | unit.x;
  else return word_of<1>(unit, lane * BYTES)[0] >> lane * BYTES % 4 * 8 & ~0u >> (32 - 8 * BYTES);
}

// The verdict counts elements, through all rows.
template <int BYTES> DEVICE void check_operands(const Operands& of, u64 verdict) {
  u64 first = ~0ull, last = 0, wrong = 0;
  EACH_UNIT_OF_ROW(index, address, of) {
    Unit found = *at<Unit>(address), expected = unit_of<BYTES>(of, index), difference = found ^ expected;
    if (!(difference.x | difference.y | difference.z | difference.w)) continue;
    ROLLED for (u32 lane = 0; lane < least(16 / BYTES, of.count - index); lane++) {
      u64 is = lane_of<BYTES>(found, lane), should = lane_of<BYTES>(expected, lane);
      if ((is > should ? is - should : should - is) <= of.tolerance) continue;
      last = block_row() * of.count + index + lane;
      first = least(first, last);
      wrong++;
    }
  }
  if (wrong) {
    atomic_max(verdict + __builtin_offsetof(Verdict, not_first), ~first);
    atomic_max(verdict + __builtin_offsetof(Verdict, last), last);
    atomic_add(verdict + __builtin_offsetof(Verdict, wrong_bytes), wrong * BYTES);
  }
}

#define OPERAND_KERNELS(BYTES)                                                             \
  KERNEL(256) operands_fill_w##BYTES(const Operands of) { fill_operands<BYTES>(of); }      \
  KERNEL(256) operands_check_w##BYTES(const Operands of, u64 verdict) { check_operands<BYTES>(of, verdict); }

OPERAND_KERNELS(1)
OPERAND_KERNELS(2)
OPERAND_KERNELS(4)
OPERAND_KERNELS(8)
