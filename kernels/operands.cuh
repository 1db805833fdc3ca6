// The data of collectives, element for element as src/integrity/operands.rs defines it.
#pragma once
#include "integrity.cuh"

// `count` elements for each row of the grid. `rank` is a rank, BY_ROW or REDUCED.
struct Operands {
  u64 address, count, first, poison;
  f64 reciprocal;
  u32 key[2], rank, ranks, rule, encoding, window, masks[2], tolerance;
};

constexpr u32 OPERANDS_BY_ROW = 0xFFFFFFFE, OPERANDS_REDUCED = 0xFFFFFFFF;
enum Rule { WRAPPING_SUM, EXACT_SUM, AVERAGE, PRODUCT, MIN, MAX };
enum Encoding { INTEGER, F16, BF16, F32, F64 };

template <int BYTES> struct Element { using Bits = u32; };
template <> struct Element<8> { using Bits = u64; };

// The number that a rank contributes, or their reduction.
template <class Bits> DEVICE Bits number(const Operands& of, u32 rule, u32 rank, u32 state) {
  u32 a = (state ^ state >> 16) * 0x7FEB352D;
  a ^= a >> 15;
  u32 b = (a ^ of.key[1]) * 0x846CA68B;
  b ^= b >> 16;
  bool is_reduced = rank == OPERANDS_REDUCED;
  if (rule == WRAPPING_SUM) {
    Bits base = u64(b) << 32 | a, step = u64(a) << 32 | b | 1;
    return is_reduced ? base * of.ranks + step * (of.ranks * (of.ranks - 1) / 2) : base + step * rank;
  }
  u32 chosen = u64(b) * of.ranks >> 32;
  u32 place = rank >= chosen ? rank - chosen : rank + of.ranks - chosen;
  u32 low = a & of.masks[0];
  if (rule <= AVERAGE) {
    u32 step = b & of.masks[1];
    if (is_reduced) return (low + 1) * of.window + step * (of.window * (of.window - 1) / 2);
    return place < of.window ? low + 1 + step * place : 0;
  }
  if (rule == PRODUCT) {
    if (is_reduced) return (low + 1) * (of.ranks > 1 ? 2 : 1);
    return place == 0 ? low + 1 : place == 1 ? 2 : 1;
  }
  bool is_extreme = is_reduced || place == 0;
  return (is_extreme ? low : a + b * place & of.masks[0]) + (is_extreme == (rule == MAX) ? of.masks[0] + 1 : 0);
}

template <int BYTES> DEVICE auto element(const Operands& of, u32 rule, u32 encoding, u32 rank, u32 state) {
  using Bits = typename Element<BYTES>::Bits;
  Bits value = number<Bits>(of, rule, rank, state);
  bool is_divided = rule == AVERAGE && rank == OPERANDS_REDUCED;
  if (BYTES == 1 || encoding == INTEGER) return Bits(is_divided ? u32(value) / of.ranks : value);
  if constexpr (BYTES == 8) {
    return __builtin_bit_cast(u64, is_divided ? u32(value) * of.reciprocal : u32(value));
  } else {
    u32 bits = __builtin_bit_cast(u32, is_divided ? value * float(of.reciprocal) : float(value));
    return BYTES == 4 ? bits : encoding == BF16 ? bits >> 16 : bits ? (bits >> 13) - (112 << 10) : 0;
  }
}

// The unit of a row that starts with element number `index`.
template <int BYTES> DEVICE Unit unit_of(const Operands& of, u32 rule, u32 encoding, u32 rank, u64 index) {
  u32 state = u32(of.first + index) * 0x9E3779B1 + u32((of.first + index) >> 32) * 0x165667B1 + of.key[0];
  Unit unit = 0;
  UNROLLED for (int lane = 0; lane < 16 / BYTES; lane++) {
    auto bits = element<BYTES>(of, rule, encoding, rank, state + lane * 0x9E3779B1);
    if constexpr (BYTES == 8) {
      unit[2 * lane] = bits;
      unit[2 * lane + 1] = bits >> 32;
    } else {
      unit[lane * BYTES / 4] |= (bits & ~0u >> (32 - 8 * BYTES)) << lane * BYTES % 4 * 8;
    }
  }
  return unit;
}

// The usual sums get code without a branch, so that checking keeps up with the memory.
template <int BYTES> DEVICE Unit unit_of(const Operands& of, u64 index) {
  u32 rank = of.rank == OPERANDS_BY_ROW ? block_row() : of.rank;
  if (of.rule == WRAPPING_SUM) return unit_of<BYTES>(of, WRAPPING_SUM, INTEGER, rank, index);
  if (BYTES > 1 && of.rule == EXACT_SUM && rank == OPERANDS_REDUCED) {
    if (BYTES == 2 && of.encoding == BF16) return unit_of<BYTES>(of, EXACT_SUM, BF16, OPERANDS_REDUCED, index);
    return unit_of<BYTES>(of, EXACT_SUM, BYTES == 2 ? F16 : BYTES == 4 ? F32 : F64, OPERANDS_REDUCED, index);
  }
  return unit_of<BYTES>(of, of.rule, of.encoding, rank, index);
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
