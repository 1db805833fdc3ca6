//! Run a command in a QEMU guest with two NUMA nodes, an IOMMU and soft-RoCE.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

/// What `timeout` exits with when the time ran out.
const TIMED_OUT: i32 = 124;
/// QEMU's own status says nothing of the job, so the guest leaves that in this file.
const STATUS_FILE: &str = "exit-status";
const NIC_DRIVER: &[u8] = b"modules/virtio_net.ko";

/// Two sockets, and on the second a root port (80:00.0) with a switch and a device (83:00.0).
const MACHINE: &str = "-M q35 -accel tcg -m 2G -smp 2,sockets=2 \
    -nodefaults -nic none -display none -no-reboot \
    -object memory-backend-ram,id=m0,size=1G -numa node,nodeid=0,cpus=0,memdev=m0 \
    -object memory-backend-ram,id=m1,size=1G -numa node,nodeid=1,cpus=1,memdev=m1 \
    -numa dist,src=0,dst=1,val=21 -device intel-iommu \
    -device pxb-pcie,id=pxb,bus_nr=128,numa_node=1,bus=pcie.0 \
    -device pcie-root-port,id=rp,bus=pxb,chassis=1,x-speed=16,x-width=16 \
    -device x3130-upstream,id=up,bus=rp -device xio3130-downstream,id=dn,bus=up,chassis=2 \
    -device virtio-rng-pci,bus=dn";

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder that the guest sees as /job, from the repository's root. The guest runs its
    /// job.sh as root, with /job on the PATH, and this command exits as job.sh did
    #[arg(long, value_name = "DIR", required_unless_present = "prepare")]
    job: Option<PathBuf>,

    /// Boot two guests that are joined by a cable, with rxe0 on it: guest1 at 192.0.2.1 and guest2
    /// at 192.0.2.2. Each has the folder of its name in DIR as /job, and its console in a file there
    #[arg(long, requires = "job")]
    pair: bool,

    /// Add this to the kernel's command line, such as 'intel_iommu=on iommu=pt'
    #[arg(long, value_name = "OPTIONS", default_value = "", requires = "job")]
    kernel_options: String,

    /// Hide the hypervisor flag, so that programs take the guest for a physical machine
    #[arg(long, requires = "job")]
    bare_metal: bool,

    /// Add a device, as QEMU's -device spells it. May be repeated
    #[arg(long, value_name = "DEVICE", requires = "job")]
    device: Vec<String>,

    /// Stop the guest after this many seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 150, requires = "job")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,

    /// First download QEMU and a kernel into target/guest, and install the guest's tools (as root)
    #[arg(long)]
    prepare: bool,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let target = std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
    let guest = Path::new(&target).join("guest");
    if arguments.prepare {
        let status = Command::new("bash").arg("xtask/guest/prepare.sh").arg(&guest).status()?;
        ensure!(status.success(), "the guest could not be prepared");
    }
    let Some(job) = &arguments.job else { return Ok(()) };
    ensure!(guest.join("initrd").exists(), "there is no guest; run `cargo xtask guest --prepare`");
    std::process::exit(match arguments.pair {
        true => run_pair(&guest, job, &arguments)?,
        false => finish(start(&guest, job, None, &arguments)?, job, &arguments)?,
    })
}

/// `pair` has the number of a guest that is one of two, and its end of the cable.
fn start(
    guest: &Path,
    job: &Path,
    pair: Option<(u8, UnixStream)>,
    arguments: &Arguments,
) -> Result<Child> {
    ensure!(job.join("job.sh").is_file(), "{} has no job.sh", job.display());
    fs::write(job.join(STATUS_FILE), "")
        .with_context(|| format!("cannot write in {}", job.display()))?;
    let mut options = format!("console=ttyS0 quiet panic=-1 {}", arguments.kernel_options);
    let mut qemu = qemu(guest, job, arguments);
    match pair {
        None => qemu.args(["-serial", "stdio"]).stdin(Stdio::null()),
        Some((number, cable)) => {
            options += &format!(" GUEST={number}");
            let nic = format!(
                "virtio-net-pci,bus=pcie.0,netdev=cable,romfile=,mac=52:54:00:00:00:0{number}"
            );
            qemu.args(["-netdev", "socket,id=cable,fd=0", "-device", &nic]);
            qemu.arg("-serial").arg(format!("file:{}", job.join("console").display()));
            qemu.stdin(OwnedFd::from(cable))
        }
    };
    qemu.args(["-append", &options]).spawn().context("cannot start QEMU")
}

/// What the job exited with.
fn finish(mut qemu: Child, job: &Path, arguments: &Arguments) -> Result<i32> {
    let ended = qemu.wait()?;
    ensure!(ended.code() != Some(TIMED_OUT), "the guest ran for over {} s", arguments.timeout);
    ensure!(ended.success(), "QEMU ended with {ended}");
    let status = fs::read_to_string(job.join(STATUS_FILE))?.trim().parse();
    status.ok().context("the guest stopped before its job ended")
}

/// The higher status of the two jobs. The cable is a pair of sockets, which nothing else can reach.
fn run_pair(guest: &Path, folder: &Path, arguments: &Arguments) -> Result<i32> {
    let initrd = fs::read(guest.join("initrd"))?;
    let has_driver = initrd.windows(NIC_DRIVER.len()).any(|name| name == NIC_DRIVER);
    ensure!(has_driver, "the guest has no network driver; run `cargo xtask guest --prepare` again");
    let (near, far) = UnixStream::pair()?;
    let started = [(1, near), (2, far)].map(|(number, cable)| {
        let job = folder.join(format!("guest{number}"));
        start(guest, &job, Some((number, cable)), arguments).map(|qemu| (qemu, job))
    });
    let [first, second] =
        started.map(|one| one.and_then(|(qemu, job)| finish(qemu, &job, arguments)));
    Ok(first?.max(second?))
}

fn qemu(guest: &Path, job: &Path, arguments: &Arguments) -> Command {
    let usr = guest.join("unpacked/usr");
    let libraries = usr.join("lib/x86_64-linux-gnu");
    // `timeout` outlives this process, so the guest stops even if this one is killed.
    let mut qemu = Command::new("timeout");
    qemu.args(["--foreground", "--kill-after=5", &arguments.timeout.to_string()]);
    qemu.arg(usr.join("bin/qemu-system-x86_64"));
    qemu.env("LD_LIBRARY_PATH", &libraries).env("QEMU_MODULE_DIR", libraries.join("qemu"));
    qemu.arg("-L").arg(usr.join("share/qemu")).arg("-L").arg(usr.join("share/seabios"));
    qemu.args(MACHINE.split_whitespace());
    qemu.args(["-cpu", if arguments.bare_metal { "max,hypervisor=off" } else { "max" }]);
    let job = job.to_string_lossy().replace(',', ",,");
    for (tag, path, read_only) in
        [("usr", "/usr", "on"), ("etc", "/etc", "on"), ("job", &job, "off")]
    {
        let share = format!("local,id={tag},path={path},security_model=none,readonly={read_only}");
        let device = format!("virtio-9p-pci,bus=pcie.0,fsdev={tag},mount_tag={tag}");
        qemu.args(["-fsdev", &share, "-device", &device]);
    }
    qemu.args(arguments.device.iter().flat_map(|device| ["-device", device]));
    qemu.arg("-kernel").arg(guest.join("kernel")).arg("-initrd").arg(guest.join("initrd"));
    qemu
}
