//! One cache line of 32-bit lanes, in the widest vectors that the CPU has.
//!
//! A loop is written once, as a [`Loop`] over [`Line`], and [`run`] picks the instruction set.
//! Everything between `run` and the intrinsics must be `#[inline(always)]` and free of closures,
//! or it is compiled without that instruction set.

pub(crate) const LINE_BYTES: usize = 64;
pub(crate) type Lanes = [u32; LINE_BYTES / 4];

/// Only [`run`] names the implementations, so the CPU has their instructions.
pub(crate) trait Line: Copy {
    /// # Safety
    /// 64 bytes at `from` are readable.
    unsafe fn load(from: *const u8) -> Self;
    /// # Safety
    /// 64 bytes at `to` are writable.
    unsafe fn store(self, to: *mut u8);
    /// Stores past the caches.
    ///
    /// # Safety
    /// As for `store`; `to` is aligned to a line, and [`finish_streaming`] follows.
    unsafe fn stream(self, to: *mut u8);
    fn add(self, other: Self) -> Self;
    fn and(self, other: Self) -> Self;
    fn or(self, other: Self) -> Self;
    fn xor(self, other: Self) -> Self;
    fn high_halves(self) -> Self;

    #[inline(always)]
    fn from_lanes(lanes: &Lanes) -> Self {
        // SAFETY: `Lanes` is 64 bytes.
        unsafe { Self::load(lanes.as_ptr().cast()) }
    }

    #[inline(always)]
    fn splat(lane: u32) -> Self {
        Self::from_lanes(&[lane; _])
    }

    #[inline(always)]
    fn lanes(self) -> Lanes {
        let mut lanes = Lanes::default();
        // SAFETY: `Lanes` is 64 bytes.
        unsafe { self.store(lanes.as_mut_ptr().cast()) };
        lanes
    }

    #[inline(always)]
    fn lane_sum(self) -> u32 {
        self.lanes().iter().fold(0, |sum, &lane| sum.wrapping_add(lane))
    }
}

pub(crate) trait Loop {
    type Output;
    fn run<L: Line>(self) -> Self::Output;
}

macro_rules! lanewise {
    ($name:ident, [$($i:tt)+], $method:ident, $op:path) => {
        #[inline(always)]
        fn $method(self, other: Self) -> Self {
            // SAFETY: the CPU has the instructions; see `Line`.
            unsafe { $name([$($op(self.0[$i], other.0[$i])),+]) }
        }
    };
}

macro_rules! line {
    ($name:ident of $register:ty, [$($i:tt)+], $load:path, $store:path, $stream:path,
     $add:path, $and:path, $or:path, $xor:path, $shift_right:ident) => {
        #[derive(Clone, Copy)]
        pub(super) struct $name([$register; LINE_BYTES / size_of::<$register>()]);

        impl Line for $name {
            #[inline(always)]
            unsafe fn load(from: *const u8) -> Self {
                // SAFETY: the caller vouches for the whole line.
                unsafe { $name([$($load(from.cast::<$register>().add($i).cast())),+]) }
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut u8) {
                // SAFETY: the caller vouches for the whole line.
                unsafe { $($store(to.cast::<$register>().add($i).cast(), self.0[$i]);)+ }
            }

            #[inline(always)]
            unsafe fn stream(self, to: *mut u8) {
                // SAFETY: the caller vouches for the whole line and its alignment.
                unsafe { $($stream(to.cast::<$register>().add($i).cast(), self.0[$i]);)+ }
            }

            lanewise!($name, [$($i)+], add, $add);
            lanewise!($name, [$($i)+], and, $and);
            lanewise!($name, [$($i)+], or, $or);
            lanewise!($name, [$($i)+], xor, $xor);

            #[inline(always)]
            fn high_halves(self) -> Self {
                // SAFETY: the CPU has the instructions; see `Line`.
                unsafe { $name([$($shift_right::<16>(self.0[$i])),+]) }
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use std::arch::x86_64::*;
    use std::sync::LazyLock;

    use super::{LINE_BYTES, Line, Loop};

    line!(Sse2 of __m128i, [0 1 2 3], _mm_loadu_si128, _mm_storeu_si128, _mm_stream_si128,
        _mm_add_epi32, _mm_and_si128, _mm_or_si128, _mm_xor_si128, _mm_srli_epi32);
    line!(Avx2 of __m256i, [0 1], _mm256_loadu_si256, _mm256_storeu_si256, _mm256_stream_si256,
        _mm256_add_epi32, _mm256_and_si256, _mm256_or_si256, _mm256_xor_si256, _mm256_srli_epi32);
    line!(Avx512 of __m512i, [0], _mm512_loadu_si512, _mm512_storeu_si512, _mm512_stream_si512,
        _mm512_add_epi32, _mm512_and_si512, _mm512_or_si512, _mm512_xor_si512, _mm512_srli_epi32);

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) enum InstructionSet {
        Avx512,
        Avx2,
        Sse2,
    }

    impl InstructionSet {
        /// Those that this CPU has, widest first.
        pub(crate) fn available() -> impl Iterator<Item = Self> {
            [Self::Avx512, Self::Avx2, Self::Sse2].into_iter().filter(|set| set.is_available())
        }

        fn is_available(self) -> bool {
            match self {
                Self::Avx512 => is_x86_feature_detected!("avx512f"),
                Self::Avx2 => is_x86_feature_detected!("avx2"),
                Self::Sse2 => true,
            }
        }

        pub(crate) fn name(self) -> &'static str {
            ["AVX-512", "AVX2", "SSE2"][self as usize]
        }

        pub(crate) fn run<K: Loop>(self, work: K) -> K::Output {
            match self {
                // SAFETY: the guard found the instructions.
                Self::Avx512 if self.is_available() => unsafe { with_avx512(work) },
                // SAFETY: the guard found the instructions.
                Self::Avx2 if self.is_available() => unsafe { with_avx2(work) },
                _ => work.run::<Sse2>(),
            }
        }
    }

    #[target_feature(enable = "avx512f")]
    fn with_avx512<K: Loop>(work: K) -> K::Output {
        work.run::<Avx512>()
    }

    #[target_feature(enable = "avx2")]
    fn with_avx2<K: Loop>(work: K) -> K::Output {
        work.run::<Avx2>()
    }

    /// Orders streaming stores before whatever follows.
    #[inline(always)]
    pub(crate) fn finish_streaming() {
        // SAFETY: every x86-64 CPU has SSE.
        unsafe { _mm_sfence() }
    }

    /// Prefetching a plain read into L2 gains 5% to 13% on a Xeon, and loses as much on an EPYC.
    pub(crate) fn reads_gain_from_prefetch() -> bool {
        // CPUID is slow in a virtual machine.
        static IS_INTEL: LazyLock<bool> = LazyLock::new(|| {
            // SAFETY: every x86-64 CPU has this leaf. Newer compilers need no `unsafe` for it.
            #[allow(unused_unsafe)]
            let vendor = unsafe { __cpuid(0) };
            vendor.ebx.to_le_bytes() == *b"Genu"
        });
        *IS_INTEL
    }

    /// Asks for a line ahead of its use; `once` keeps it out of the outer caches.
    #[inline(always)]
    pub(crate) fn prefetch(address: *const u8, once: bool) {
        // SAFETY: a prefetch never faults, whatever the address.
        unsafe {
            if once {
                _mm_prefetch::<_MM_HINT_NTA>(address.cast());
            } else {
                _mm_prefetch::<_MM_HINT_T1>(address.cast());
            }
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use std::arch::aarch64::*;
    use std::arch::asm;

    use super::{LINE_BYTES, Line, Loop};

    #[inline(always)]
    unsafe fn load(from: *const u8) -> uint32x4_t {
        // SAFETY: the caller vouches for 16 bytes; a byte load needs no alignment.
        unsafe { vreinterpretq_u32_u8(vld1q_u8(from)) }
    }

    #[inline(always)]
    unsafe fn store(to: *mut u8, value: uint32x4_t) {
        // SAFETY: the caller vouches for 16 bytes; a byte store needs no alignment.
        unsafe { vst1q_u8(to, vreinterpretq_u8_u32(value)) }
    }

    #[inline(always)]
    unsafe fn stream(to: *mut u8, value: uint32x4_t) {
        // SAFETY: the caller vouches for the 16 bytes that the pair of halves covers.
        unsafe {
            asm!("stnp {low:d}, {high:d}, [{to}]", to = in(reg) to, options(nostack),
                low = in(vreg) vget_low_u32(value), high = in(vreg) vget_high_u32(value));
        }
    }

    line!(Neon of uint32x4_t, [0 1 2 3], load, store, stream,
        vaddq_u32, vandq_u32, vorrq_u32, veorq_u32, vshrq_n_u32);

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) enum InstructionSet {
        Neon,
    }

    impl InstructionSet {
        pub(crate) fn available() -> impl Iterator<Item = Self> {
            [Self::Neon].into_iter()
        }

        pub(crate) fn name(self) -> &'static str {
            "NEON"
        }

        pub(crate) fn run<K: Loop>(self, work: K) -> K::Output {
            work.run::<Neon>()
        }
    }

    /// Orders streaming stores before whatever follows.
    #[inline(always)]
    pub(crate) fn finish_streaming() {
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
    }

    pub(crate) fn reads_gain_from_prefetch() -> bool {
        false
    }

    /// Asks for a line ahead of its use; `once` keeps it out of the outer caches.
    #[inline(always)]
    pub(crate) fn prefetch(address: *const u8, once: bool) {
        // SAFETY: a prefetch never faults, whatever the address.
        unsafe {
            if once {
                asm!("prfm pldl1strm, [{}]", in(reg) address, options(nostack, readonly));
            } else {
                asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly));
            }
        }
    }
}

pub(crate) use arch::{InstructionSet, finish_streaming, prefetch, reads_gain_from_prefetch};

impl InstructionSet {
    #[inline]
    pub(crate) fn widest() -> Self {
        Self::available().next().expect("the baseline set is always available")
    }
}

/// Keeps the compiler from merging the memory accesses of one pass with those of the next.
#[inline(always)]
pub(crate) fn end_pass() {
    // SAFETY: it has no instruction.
    unsafe { std::arch::asm!("", options(nostack, preserves_flags)) }
}

pub(crate) fn run<K: Loop>(work: K) -> K::Output {
    InstructionSet::widest().run(work)
}

#[cfg(test)]
mod tests {
    use super::*;

    struct EveryOperation(Lanes, Lanes);

    #[repr(align(64))]
    struct Aligned(Lanes);

    impl Loop for EveryOperation {
        type Output = [Lanes; 6];

        #[inline(always)]
        fn run<L: Line>(self) -> Self::Output {
            let (a, b) = (L::from_lanes(&self.0), L::from_lanes(&self.1));
            let mut streamed = Aligned([0; _]);
            // SAFETY: one aligned line.
            unsafe { a.stream(streamed.0.as_mut_ptr().cast()) };
            finish_streaming();
            let [sum, both, either, differing] = [a.add(b), a.and(b), a.or(b), a.xor(b)];
            let high = a.high_halves();
            [sum.lanes(), both.lanes(), either.lanes(), differing.lanes(), high.lanes(), streamed.0]
        }
    }

    #[test]
    fn every_instruction_set_agrees_with_plain_arithmetic() {
        let mut random = fastrand::Rng::with_seed(1);
        let a: Lanes = std::array::from_fn(|_| random.u32(..));
        let b: Lanes = std::array::from_fn(|_| random.u32(..));
        let each = |op: fn(u32, u32) -> u32| std::array::from_fn(|i| op(a[i], b[i]));
        let expected = [
            each(u32::wrapping_add),
            each(|a, b| a & b),
            each(|a, b| a | b),
            each(|a, b| a ^ b),
            each(|a, _| a >> 16),
            a,
        ];
        for set in InstructionSet::available() {
            assert_eq!(set.run(EveryOperation(a, b)), expected, "{}", set.name());
        }
    }
}
