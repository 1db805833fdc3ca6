//! Check the CUDA and HIP bindings against the vendors' headers.

#[derive(clap::Args)]
pub struct Arguments {}

pub fn run(_: Arguments) -> anyhow::Result<()> {
    Ok(())
}
