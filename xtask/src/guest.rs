//! Run a command in a QEMU guest with two NUMA nodes, an IOMMU and soft-RoCE.

#[derive(clap::Args)]
pub struct Arguments {}

pub fn run(_: Arguments) -> anyhow::Result<()> {
    Ok(())
}
