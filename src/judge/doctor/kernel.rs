//! Rules on how the kernel treats memory and DMA.

use super::verdict::*;
use super::{Facts, Rule};
use crate::system::survey::PciDevice;

pub(super) const IOMMU: Rule = Rule {
    name: "iommu",
    wants: "The IOMMU is enabled, in pass-through.",
    consequence: "Translation slows DMA, and is the usual cause of a peer's destination that stays unwritten. With the IOMMU off, an AMD host is limited to 255 CPUs.",
    fix: "Add iommu=pt, and on an Intel host intel_iommu=on, to GRUB_CMDLINE_LINUX, run `grub-mkconfig` or `grub2-mkconfig`, and reboot.",
    needs_administrator: true,
    scope: "Hosts with an AMD Instinct GPU, several GPUs, or a GPU and an RDMA NIC. It judges each device's domain, and the command line only where the kernel is too old to show that. An IOMMU that is off warns only beside an Instinct GPU. A virtual machine cannot see its host's, and Grace needs translation.",
    judge: iommu,
};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Off,
    PassThrough,
    Translating,
}

fn iommu_mode(facts: &Facts) -> Option<(Mode, String)> {
    let settings = &facts.survey.settings;
    let mut domains: Vec<_> = facts.endpoints().filter_map(|d| d.iommu_domain.as_deref()).collect();
    let all_told = domains.len() == facts.endpoints().count();
    if facts.endpoints().next().is_none() {
        domains.extend(settings.first_iommu_domain.as_deref());
    }
    if let Some(domain) = domains.iter().find(|domain| matches!(**domain, "DMA" | "DMA-FQ")) {
        return Some((
            Mode::Translating,
            format!("the IOMMU is translating (domain type {domain})"),
        ));
    }
    if !domains.is_empty() {
        // `unmanaged` is a device that was handed to a virtual machine.
        let known =
            all_told && domains.iter().all(|domain| matches!(*domain, "identity" | "unmanaged"));
        return known.then(|| {
            (Mode::PassThrough, "the IOMMU is in pass-through (domain type identity)".into())
        });
    }
    if settings.iommus.as_ref()?.is_empty() {
        return Some((Mode::Off, "the IOMMU is off".into()));
    }
    let asked = facts.kernel_option("iommu") == Some("pt")
        || facts.kernel_option("iommu.passthrough") == Some("1");
    let hides_domains = super::facts::major_minor(&facts.system.kernel)? < (5, 11);
    (asked && hides_domains).then(|| {
        (Mode::PassThrough, "the IOMMU is on, and the command line asks for pass-through".into())
    })
}

fn iommu(facts: &Facts) -> Verdict {
    let mode = iommu_mode(facts);
    if !facts.has_instinct() && !facts.has_peer_traffic() {
        let mut why = facts.lacking("peer traffic");
        why.evidence.extend(mode.map(|(_, state)| format!("; {state}")));
        return why;
    }
    if facts
        .system
        .gpus
        .iter()
        .any(|gpu| gpu.coherent_host_link && gpu.vendor == crate::system::Vendor::Nvidia)
    {
        return not_applicable("a GPU that is coherent with its CPU needs the IOMMU to translate");
    }
    let Some((mode, state)) = mode else { return unreadable("the IOMMU's state") };
    let is_intel = facts.survey.platform.cpu_vendor.as_deref() == Some("GenuineIntel");
    let options = if is_intel { &["intel_iommu=on", "iommu=pt"][..] } else { &["iommu=pt"] };
    let first = if mode == Mode::Off {
        "Enable the IOMMU in the BIOS, and drop any option that turns it off. "
    } else {
        ""
    };
    let fix = format!(
        "{first}Add {} to GRUB_CMDLINE_LINUX, run `grub-mkconfig` or `grub2-mkconfig`, and reboot.",
        options.join(" ")
    );
    match mode {
        Mode::Off if facts.is_virtual() => {
            not_applicable(state + " in this virtual machine, which cannot see its host's")
        }
        _ => warn_if(mode == Mode::Translating || mode == Mode::Off && facts.has_instinct(), state)
            .with_fix(fix)
            .with_changes(options.iter().map(|option| Change::KernelOption(option))),
    }
}

pub(super) const PCI_REALLOC: Rule = Rule {
    name: "pci-realloc",
    wants: "The kernel is booted with pci=realloc=off.",
    consequence: "If the BIOS left SR-IOV windows unassigned, the kernel reassigns them all, and GPUs can go undetected.",
    fix: "Add pci=realloc=off to GRUB_CMDLINE_LINUX, run `grub-mkconfig` or `grub2-mkconfig`, and reboot.",
    needs_administrator: true,
    scope: "Hosts with an AMD Instinct GPU.",
    judge: pci_realloc,
};

fn pci_realloc(facts: &Facts) -> Verdict {
    facts.with_instinct(|| {
        let Some(options) = &facts.survey.settings.kernel_options else {
            return unreadable("/proc/cmdline");
        };
        let mut values = options
            .iter()
            .filter_map(|option| option.strip_prefix("pci="))
            .flat_map(|list| list.split(','));
        let last = values.rfind(|value| value.starts_with("realloc"));
        let evidence = format!(
            "the command line has {}",
            last.map_or("no pci=realloc=off".into(), |v| format!("pci={v}"))
        );
        warn_if(last != Some("realloc=off"), evidence)
            .with_changes([Change::KernelOption("pci=realloc=off")])
    })
}

pub(super) const NUMA_BALANCING: Rule = Rule {
    name: "numa-balancing",
    wants: "Automatic NUMA balancing is off.",
    consequence: "The kernel unmaps and migrates pages while they are in use, which stalls transfers. Some workloads gain from it.",
    fix: "Run `sysctl kernel.numa_balancing=0`, and keep it with a file in /etc/sysctl.d.",
    needs_administrator: true,
    scope: "Hosts with an AMD Instinct GPU, several GPUs, or a GPU and an RDMA NIC.",
    judge: numa_balancing,
};

fn numa_balancing(facts: &Facts) -> Verdict {
    const PATH: &str = "/proc/sys/kernel/numa_balancing";
    if !facts.has_instinct() && !facts.has_peer_traffic() {
        return facts.lacking("peer traffic");
    }
    let Some(mode) = facts.survey.settings.numa_balancing else { return unreadable(PATH) };
    let keep = Change::File {
        path: "/etc/sysctl.d/90-busmark-numa-balancing.conf".into(),
        text: "kernel.numa_balancing = 0".into(),
    };
    warn_if(mode != 0, format!("kernel.numa_balancing is {mode}"))
        .with_changes([Change::setting(PATH, "0", mode), keep])
}

pub(super) const HUGE_PAGES: Rule = Rule {
    name: "huge-pages",
    wants: "Transparent huge pages are available, and on an MI300A always used.",
    consequence: "Small pages cost TLB misses on the CPU and the GPU, and make pinning slow.",
    fix: "Write always to /sys/kernel/mm/transparent_hugepage/enabled, and keep it with transparent_hugepage=always on the kernel's command line.",
    needs_administrator: true,
    scope: "Any host. Except on an MI300A, `madvise` passes, since a program can ask for them, as busmark does.",
    judge: huge_pages,
};

fn huge_pages(facts: &Facts) -> Verdict {
    const PATH: &str = "/sys/kernel/mm/transparent_hugepage/enabled";
    let mode = facts.survey.settings.transparent_huge_pages.as_deref();
    let Some(mode @ ("always" | "madvise" | "never")) = mode else { return unreadable(PATH) };
    let is_bad = mode == "never" || mode != "always" && facts.gpus().any(PciDevice::is_mi300a);
    warn_if(is_bad, format!("transparent huge pages: {mode}")).with_changes([
        Change::setting(PATH, "always", mode),
        Change::KernelOption("transparent_hugepage=always"),
    ])
}

pub(super) const MEMORY_ENCRYPTION: Rule = Rule {
    name: "memory-encryption",
    wants: "Host memory is not encrypted (TSME and SME are off).",
    consequence: "Encryption adds latency to every access to host memory.",
    fix: "Turn TSME off in the BIOS, and drop mem_encrypt=on from the kernel's command line.",
    needs_administrator: true,
    scope: "Hosts with an AMD Instinct GPU. Linux shows TSME only where AMD's security processor reports it; elsewhere it is `unknown`.",
    judge: memory_encryption,
};

fn memory_encryption(facts: &Facts) -> Verdict {
    let settings = &facts.survey.settings;
    facts.with_instinct(|| match settings.tsme {
        _ if facts.kernel_option("mem_encrypt") == Some("on") => {
            warn("the command line has mem_encrypt=on")
        }
        Some(on) => warn_if(on, format!("TSME is {}", if on { "on" } else { "off" })),
        None => unknown("Linux cannot see TSME on this host; look in the BIOS"),
    })
}
