//! The embedded kernels.

const PTX: [&str; 2] = [
    include_str!("../../../kernels/compiled/sm_50.ptx"),
    include_str!("../../../kernels/compiled/sm_90.ptx"),
];
const ENTRY: &str = ".visible .entry ";

/// The runtime reads an ELF file's headers in place.
#[repr(C, align(8))]
struct Aligned<Bytes: ?Sized>(Bytes);

macro_rules! code_objects {
    ($($architecture:literal),+) => {
        &[$(($architecture, &Aligned(*include_bytes!(concat!("../../../kernels/compiled/", $architecture, ".co"))))),+]
    };
}

static CODE_OBJECTS: &[(&str, &Aligned<[u8]>)] =
    code_objects!("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201");

/// Every kernel, for an AMD architecture.
pub(super) fn code_object(architecture: &str) -> Option<&'static [u8]> {
    CODE_OBJECTS.iter().find(|(name, _)| *name == architecture).map(|(_, object)| &object.0)
}

/// A PTX module of this one kernel, ended by a zero, so that the driver compiles no other.
pub(super) fn ptx_module(kernel: &str) -> Option<String> {
    PTX.iter().find_map(|ptx| {
        let mut parts = ptx.split(ENTRY);
        let header = parts.next()?;
        let entry =
            parts.find(|entry| entry.strip_prefix(kernel).is_some_and(|e| e.starts_with('(')))?;
        Some([header, ENTRY, entry, "\0"].concat())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Tuning;

    #[test]
    fn a_module_holds_just_the_kernel_asked_for() {
        let module = ptx_module("copy_u1").unwrap();
        assert!(module.contains(".target sm_50") && module.ends_with("}\n\0"));
        assert_eq!(module.matches(ENTRY).count(), 1);
        assert!(ptx_module("bulk_copy").unwrap().contains(".target sm_90"));
        assert_eq!(ptx_module("copy"), None);
    }

    #[test]
    fn every_word_size_and_unroll_has_its_loads() {
        for (word, load) in Tuning::WORD_SIZES.into_iter().zip(["cg.u32", "cg.v2", "cg.v4"]) {
            for unroll in Tuning::UNROLLS {
                let module = ptx_module(&format!("table_w{word}_u{unroll}")).unwrap();
                // Once for the first source and once for the others.
                assert!(module.matches(load).count() >= 2 * unroll as usize, "{word} {unroll}");
            }
        }
    }
}
