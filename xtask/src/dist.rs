//! Make a tarball whose binary needs only glibc 2.17.

#[derive(clap::Args)]
pub struct Arguments {}

pub fn run(_: Arguments) -> anyhow::Result<()> {
    Ok(())
}
