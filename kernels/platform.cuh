// All that differs between NVIDIA and AMD. Only compiler built-ins are used, so no SDK is needed.
#pragma once

using u8 = unsigned char;
using u32 = unsigned int;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

#define DEVICE static inline __attribute__((device, always_inline))
#define SHARED __attribute__((shared))
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("nounroll")

// Naming the address space spares the hardware from working it out on every access.
template <class T> using Global = T __attribute__((address_space(1)));
template <int LANES> using Word = u32 __attribute__((ext_vector_type(LANES)));
using Unit = Word<4>;

template <class T> DEVICE Global<T>* at(u64 address) { return (Global<T>*)address; }
DEVICE u64 least(u64 a, u64 b) { return a < b ? a : b; }

#ifdef __HIP__

#define KERNEL(THREADS) \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, THREADS))) void

DEVICE u32 thread_index() { return __builtin_amdgcn_workitem_id_x(); }
DEVICE u32 block_index() { return __builtin_amdgcn_workgroup_id_x(); }
DEVICE u32 block_row() { return __builtin_amdgcn_workgroup_id_y(); }
DEVICE u32 block_size() { return __builtin_amdgcn_workgroup_size_x(); }
DEVICE u32 block_count() { return __builtin_amdgcn_grid_size_x() / block_size(); }
DEVICE u32 wave_size() { return __builtin_amdgcn_wavefrontsize(); }
DEVICE u64 clock_ticks() { return __builtin_readsteadycounter(); }
DEVICE void fence_system() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, ""); }

DEVICE u32 xcc_index() {
#if defined(__gfx942__) || defined(__gfx950__)
  // The four bits of the register HW_REG_XCC_ID.
  return __builtin_amdgcn_s_getreg(20 | 3 << 11);
#else
  return 0;
#endif
}

DEVICE void sync_block() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

DEVICE u32 from_other_lane(u32 value, u32 distance) {
  return __builtin_amdgcn_ds_bpermute((thread_index() % wave_size() ^ distance) * 4, value);
}

// Given a branch between a plain and a non-temporal access, the compiler merges the two into the
// plain one. This keeps them apart, and costs no instruction.
DEVICE void keep_in_place() { asm volatile("" ::: "memory"); }

template <int LANES> DEVICE Word<LANES> load_streaming(u64 address) {
  keep_in_place();
  Word<LANES> value = __builtin_nontemporal_load(at<Word<LANES>>(address));
  keep_in_place();
  return value;
}

template <int LANES> DEVICE void store_streaming(u64 address, Word<LANES> value) {
  keep_in_place();
  __builtin_nontemporal_store(value, at<Word<LANES>>(address));
  keep_in_place();
}

template <class T> DEVICE void atomic_add(u64 address, T value) {
  __hip_atomic_fetch_add(at<T>(address), value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

DEVICE void atomic_max(u64 address, u64 value) {
  __hip_atomic_fetch_max(at<u64>(address), value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

DEVICE void atomic_or(u64 address, u64 value) {
  __hip_atomic_fetch_or(at<u64>(address), value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

// Returns the value before.
DEVICE u64 atomic_increment(u64 address) {
  return __hip_atomic_fetch_add(at<u64>(address), 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

#else

#define KERNEL(THREADS) extern "C" __attribute__((global, launch_bounds(THREADS))) void

DEVICE u32 thread_index() { return __nvvm_read_ptx_sreg_tid_x(); }
DEVICE u32 block_index() { return __nvvm_read_ptx_sreg_ctaid_x(); }
DEVICE u32 block_row() { return __nvvm_read_ptx_sreg_ctaid_y(); }
DEVICE u32 block_size() { return __nvvm_read_ptx_sreg_ntid_x(); }
DEVICE u32 block_count() { return __nvvm_read_ptx_sreg_nctaid_x(); }
DEVICE u32 wave_size() { return 32; }
DEVICE u32 xcc_index() { return 0; }
DEVICE void fence_system() { __nvvm_membar_sys(); }
DEVICE void sync_block() { __syncthreads(); }

DEVICE u64 clock_ticks() {
  u64 nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

DEVICE u32 from_other_lane(u32 value, u32 distance) {
  return __nvvm_shfl_sync_bfly_i32(~0u, value, distance, 31);
}

// Loads skip L1; stores are the first to leave L2.
template <int LANES> DEVICE Word<LANES> load_streaming(u64 address) {
  u32 x, y, z, w;
  if constexpr (LANES == 4) {
    asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(address));
    return {x, y, z, w};
  } else if constexpr (LANES == 2) {
    asm volatile("ld.global.cg.v2.u32 {%0, %1}, [%2];" : "=r"(x), "=r"(y) : "l"(address));
    return {x, y};
  } else {
    asm volatile("ld.global.cg.u32 %0, [%1];" : "=r"(x) : "l"(address));
    return {x};
  }
}

template <int LANES> DEVICE void store_streaming(u64 address, Word<LANES> v) {
  if constexpr (LANES == 4) {
    asm volatile("st.global.cs.v4.u32 [%0], {%1, %2, %3, %4};"
                 :: "l"(address), "r"(v[0]), "r"(v[1]), "r"(v[2]), "r"(v[3]));
  } else if constexpr (LANES == 2) {
    asm volatile("st.global.cs.v2.u32 [%0], {%1, %2};" :: "l"(address), "r"(v[0]), "r"(v[1]));
  } else {
    asm volatile("st.global.cs.u32 [%0], %1;" :: "l"(address), "r"(v[0]));
  }
}

template <class T> DEVICE void atomic_add(u64 address, T value) {
  if constexpr (sizeof(T) == 4) {
    asm volatile("red.global.add.u32 [%0], %1;" :: "l"(address), "r"(value) : "memory");
  } else {
    asm volatile("red.global.add.u64 [%0], %1;" :: "l"(address), "l"(value) : "memory");
  }
}

DEVICE void atomic_max(u64 address, u64 value) {
  asm volatile("red.global.max.u64 [%0], %1;" :: "l"(address), "l"(value) : "memory");
}

DEVICE void atomic_or(u64 address, u64 value) {
  asm volatile("red.global.or.b64 [%0], %1;" :: "l"(address), "l"(value) : "memory");
}

// Returns the value before.
DEVICE u64 atomic_increment(u64 address) {
  u64 before;
  asm volatile("atom.global.add.u64 %0, [%1], 1;" : "=l"(before) : "l"(address) : "memory");
  return before;
}

#endif

template <int LANES> DEVICE u32 lane_sum(Word<LANES> word) {
  u32 sum = 0;
  UNROLLED for (int lane = 0; lane < LANES; lane++) sum += word[lane];
  return sum;
}

// Adds up `value` over the wave, and adds that to `address`. Every lane must call it.
DEVICE void add_from_wave(u64 address, u32 value) {
  UNROLLED for (u32 distance = 32; distance > 0; distance /= 2) {
    if (distance < wave_size()) value += from_other_lane(value, distance);
  }
  if (thread_index() % wave_size() == 0) atomic_add(address, value);
}
