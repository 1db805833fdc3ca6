// Filling and checking GPU memory. Neither is ever timed.
#pragma once
#include "pattern.cuh"

// The content within the payload, and its complement in the rest of the extent.
struct Image {
  u64 origin, extent_begin, extent_end, payload_begin, payload_end;
  Stencil stencil;
  u32 key_count, uniform;
  Key keys[16];
};

// Starts as zeros, so the first wrong position is kept complemented.
struct Verdict { u64 not_first, last, wrong_bytes; u32 checksum, unused; };

DEVICE Unit content(const Image& image, u64 unit) {
  Unit sum = 0;
  ROLLED for (u32 k = 0; k < image.key_count; k++) {
    sum += through_stencil(image.stencil, unit, plain_unit(image.keys[k], image.uniform ? 0 : unit));
  }
  return sum;
}

DEVICE bool in_payload(const Image& image, u64 position) {
  return position >= image.payload_begin && position < image.payload_end;
}

// Whether the unit at `position` can be handled in one aligned access.
DEVICE bool is_whole(const Image& image, u64 position) {
  bool cut = image.payload_begin - position - 1 < 15 || image.payload_end - position - 1 < 15;
  return !cut && image.origin % 16 == 0 && position >= image.extent_begin &&
         position + 16 <= image.extent_end;
}

#define EACH_UNIT(position, image)                                                               \
  for (u64 position = (image.extent_begin / 16 + u64(block_index()) * block_size() + thread_index()) * 16; \
       position < image.extent_end; position += u64(block_count()) * block_size() * 16)

#define EACH_BYTE(byte, position, image)                                             \
  ROLLED for (u64 byte = position < image.extent_begin ? image.extent_begin : position; \
              byte < least(position + 16, image.extent_end); byte++)

KERNEL(256) fill(const Image image) {
  EACH_UNIT(position, image) {
    Unit unit = content(image, position / 16);
    if (is_whole(image, position)) {
      *at<Unit>(image.origin + position) = in_payload(image, position) ? unit : ~unit;
      continue;
    }
    EACH_BYTE(byte, position, image) {
      *at<u8>(image.origin + byte) = byte_of(in_payload(image, byte) ? unit : ~unit, byte);
    }
  }
}

KERNEL(256) check(const Image image, u64 verdict) {
  u64 first = ~0ull, last = 0, wrong_bytes = 0;
  u32 checksum = 0;
  EACH_UNIT(position, image) {
    bool whole = is_whole(image, position);
    Unit found = whole ? *at<Unit>(image.origin + position) : 0;
    Unit unit = content(image, position / 16);
    Unit difference = found ^ (in_payload(image, position) ? unit : ~unit);
    if (whole && !(difference.x | difference.y | difference.z | difference.w)) {
      checksum += in_payload(image, position) ? lane_sum<4>(unit) : 0;
      continue;
    }
    EACH_BYTE(byte, position, image) {
      u8 expected = byte_of(in_payload(image, byte) ? unit : ~unit, byte);
      checksum += in_payload(image, byte) ? u32(expected) << byte % 4 * 8 : 0;
      if (expected != (whole ? byte_of(found, byte) : *at<u8>(image.origin + byte))) {
        first = least(first, byte);
        last = byte;
        wrong_bytes++;
      }
    }
  }
  add_from_wave(verdict + __builtin_offsetof(Verdict, checksum), checksum);
  if (wrong_bytes) {
    atomic_max(verdict + __builtin_offsetof(Verdict, not_first), ~first);
    atomic_max(verdict + __builtin_offsetof(Verdict, last), last);
    atomic_add(verdict + __builtin_offsetof(Verdict, wrong_bytes), wrong_bytes);
  }
}
