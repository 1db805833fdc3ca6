//! What the kernel knows of a TCP connection, and of the interface that carries it.

use std::net::{IpAddr, TcpStream};
use std::os::fd::AsRawFd;

/// The start of the kernel's `tcp_info`. The C libraries' own declarations end at different fields.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Zeroable)]
pub(crate) struct TcpInfo {
    _before: [u32; 25],
    pub retransmitted_segments: u32,
    _pacing: [u64; 2],
    pub acknowledged_bytes: u64,
    pub received_bytes: u64,
    pub sent_segments: u32,
    _rest: u32,
}

/// All zeros if the kernel does not tell.
pub(crate) fn tcp_info(stream: &TcpStream) -> TcpInfo {
    let (mut info, mut length) =
        (bytemuck::Zeroable::zeroed(), size_of::<TcpInfo>() as libc::socklen_t);
    let into = std::ptr::from_mut::<TcpInfo>(&mut info).cast();
    // SAFETY: the kernel writes at most `length` bytes.
    unsafe {
        libc::getsockopt(stream.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, into, &mut length)
    };
    info
}

pub(crate) struct Interface {
    pub name: String,
    pub mtu: Option<u32>,
    /// `None` for one made in software, whose speed is invented.
    pub gbit_per_s: Option<f64>,
}

impl Interface {
    /// The one that has this address.
    pub(crate) fn with_address(address: IpAddr) -> Option<Self> {
        let all = if_addrs::get_if_addrs().ok()?;
        let name = all.into_iter().find(|one| one.ip() == address.to_canonical())?.name;
        let folder = std::path::Path::new("/sys/class/net").join(&name);
        let is_real = ["device", "bonding"].iter().any(|file| folder.join(file).exists());
        let speed = std::fs::read_to_string(folder.join("speed")).ok().filter(|_| is_real);
        let mbit_per_s =
            speed.and_then(|text| text.trim().parse::<i32>().ok()).filter(|&speed| speed > 0);
        Some(Self {
            mtu: mtu(&name),
            gbit_per_s: mbit_per_s.map(|speed| f64::from(speed) / 1e3),
            name,
        })
    }
}

/// sysfs may be that of another network namespace, so the kernel is asked through a socket.
fn mtu(interface: &str) -> Option<u32> {
    let socket = std::os::unix::net::UnixDatagram::unbound().ok()?;
    // SAFETY: all zeros is a valid request, the name keeps its last zero, and the kernel sets the MTU.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        let name = interface.bytes().take(libc::IFNAMSIZ - 1);
        request.ifr_name.iter_mut().zip(name).for_each(|(to, byte)| *to = byte as _);
        let code = libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, &mut request);
        (code == 0).then_some(request.ifr_ifru.ifru_mtu as u32)
    }
}
