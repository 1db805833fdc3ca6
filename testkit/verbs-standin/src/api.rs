//! The exported functions. Their callers vouch for pointers as they would to the real library.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, LazyLock};

use bytemuck::Zeroable;

use crate::abi::*;
use crate::config::{CONFIG, Device};
use crate::pair::{MOST_READS, Pair};
use crate::queue::{BY_PAIR, Queue};
use crate::wire::{Courier, SOCKET};
use crate::{Result, fabric, memory, require};

const MOST_REQUESTS: u32 = 8192;
const MOST_INLINE_BYTES: u32 = 64;
const VENDOR: u32 = 0x15b3;

struct Listed {
    device: &'static Device,
    name: CString,
    connections: AtomicU32,
}

static DEVICES: LazyLock<Vec<Listed>> = LazyLock::new(|| {
    let listed = |device: &'static Device| {
        let name = CString::new(&*device.name).expect("a name");
        Listed { device, name, connections: AtomicU32::new(0) }
    };
    CONFIG.devices.iter().map(listed).collect()
});

#[repr(C)]
struct Context {
    listed: &'static Listed,
    ops: [usize; 32],
}

struct Domain {
    listed: &'static Listed,
    number: u32,
}

#[repr(C)]
struct Mr {
    context_to_length: [usize; 4],
    handle: u32,
    lkey: u32,
    rkey: u32,
}

#[repr(C)]
struct Qp {
    context_to_srq: [usize; 6],
    handle: u32,
    qp_num: u32,
    queue: Arc<Queue>,
    listed: &'static Listed,
}

impl Qp {
    fn with(&self, call: impl FnOnce(&mut Pair) -> Result) -> i32 {
        let mut contents = self.queue.lock();
        contents.is_idle = false;
        contents.pairs.get_mut(&self.qp_num).map_or(Err(libc::EINVAL), call).err().unwrap_or(0)
    }
}

type Out<'a, T> = &'a mut MaybeUninit<T>;

/// Null with `errno`, on failure.
fn created<T>(make: impl FnOnce() -> Result<T>) -> Option<Box<T>> {
    // SAFETY: this thread's own.
    make().map(Box::new).map_err(|code| unsafe { *libc::__errno_location() = code }).ok()
}

fn answer<T>(port: u8, out: Out<T>, value: Option<T>) -> i32 {
    value.filter(|_| port == 1).map(|value| out.write(value)).map_or(libc::EINVAL, |_| 0)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_list(count: Option<Out<i32>>) -> *const Option<&'static Listed> {
    static LIST: LazyLock<Vec<Option<&Listed>>> =
        LazyLock::new(|| DEVICES.iter().map(Some).chain([None]).collect());
    count.map(|count| count.write(DEVICES.len() as i32));
    LIST.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ibv_free_device_list(_: usize) {}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_name(listed: &Listed) -> *const c_char {
    listed.name.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ibv_open_device(listed: &'static Listed) -> Box<Context> {
    let mut ops = [0; 32];
    ops[POLL_CQ] = poll_cq as *const () as usize;
    ops[POST_SEND] = post_send as *const () as usize;
    ops[POST_RECV] = post_recv as *const () as usize;
    Box::new(Context { listed, ops })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_close_device(_: Box<Context>) -> i32 {
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_device(_: &Context, out: Out<DeviceAttr>) -> i32 {
    out.write(DeviceAttr {
        max_mr_size: u64::MAX,
        max_qp: 1 << 17,
        max_qp_wr: MOST_REQUESTS,
        max_sge: 1,
        max_cqe: 1 << 22,
        max_qp_rd_atom: MOST_READS.into(),
        max_qp_init_rd_atom: MOST_READS.into(),
        phys_port_cnt: 1,
        ..Zeroable::zeroed()
    });
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_port(context: &Context, port: u8, out: Out<PortAttr>) -> i32 {
    let device = context.listed.device;
    let attributes = PortAttr {
        state: if device.down { 1 } else { 4 },
        max_mtu: 5,
        active_mtu: (device.mtu / 128).ilog2(),
        gid_tbl_len: device.gids.len().max(1) as u32,
        max_msg_sz: 1 << 30,
        pkey_tbl_len: device.pkeys.len() as u16,
        lid: if device.is_ethernet() { 0 } else { device.lid },
        link_layer: 1 + u8::from(device.is_ethernet()),
        ..Zeroable::zeroed()
    };
    answer(port, out, Some(attributes))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_gid(context: &Context, port: u8, index: i32, out: Out<[u8; 16]>) -> i32 {
    -answer(port, out, context.listed.device.gid(index as usize).map(|gid| gid.octets())).signum()
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_pkey(context: &Context, port: u8, index: i32, out: Out<u16>) -> i32 {
    let key = context.listed.device.pkeys.get(index as usize);
    -answer(port, out, key.map(|key| key.to_be())).signum()
}

#[unsafe(no_mangle)]
extern "C" fn ibv_alloc_pd(context: &Context) -> Box<Domain> {
    Box::new(Domain { listed: context.listed, number: fabric::fresh_number() })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr(
    domain: &Domain,
    address: u64,
    bytes: u64,
    access: u32,
) -> Option<Box<Mr>> {
    created(|| {
        let lkey = memory::register(domain.listed.device, domain.number, address, bytes, access)?;
        Ok(Mr { context_to_length: [0; 4], handle: 0, lkey, rkey: lkey ^ memory::REMOTE })
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr_iova2(
    domain: &Domain,
    address: u64,
    bytes: u64,
    iova: u64,
    access: u32,
) -> Option<Box<Mr>> {
    created(|| require(iova == address, "the stand-in knows memory only by its address"))?;
    ibv_reg_mr(domain, address, bytes, access)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dereg_mr(region: Box<Mr>) -> i32 {
    memory::deregister(region.lkey);
    0
}

#[unsafe(no_mangle)]
#[allow(clippy::redundant_allocation, reason = "the box is the caller's handle")]
extern "C" fn ibv_create_cq(
    _: &Context,
    entries: i32,
    _: usize,
    _: usize,
    _: i32,
) -> Option<Box<Arc<Queue>>> {
    created(|| require(entries > 0, "a completion queue has no room").map(|()| Arc::default()))
}

#[unsafe(no_mangle)]
#[allow(clippy::redundant_allocation, reason = "the box is the caller's handle")]
extern "C" fn ibv_destroy_cq(queue: Box<Arc<Queue>>) -> i32 {
    let is_unused = queue.lock().pairs.is_empty();
    require(is_unused, "a queue pair still uses the completion queue").map_or(libc::EBUSY, |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_qp(domain: &Domain, init: &QpInitAttr) -> Option<Box<Qp>> {
    created(|| {
        let is_known =
            init.qp_type == QPT_RC && init.send_cq == init.recv_cq && init.sq_sig_all == 0;
        require(is_known, "the stand-in has only reliable pairs with one completion queue")?;
        let Cap { max_send_wr, max_recv_wr, max_inline_data, .. } = init.cap;
        if max_send_wr.max(max_recv_wr) > MOST_REQUESTS || max_inline_data > MOST_INLINE_BYTES {
            return Err(libc::EINVAL);
        }
        // SAFETY: a queue that `ibv_create_cq` made.
        let queue = unsafe { &*(init.send_cq as *const Arc<Queue>) }.clone();
        let record = Pair::record_for(domain.listed.device, domain.number, *SOCKET);
        let pair = Pair::new(record, init.cap, Courier::new(&queue));
        let qp_num = pair.number;
        queue.lock().pairs.insert(qp_num, pair);
        BY_PAIR.lock().unwrap().insert(qp_num, queue.clone());
        Ok(Qp { context_to_srq: [0; 6], handle: 0, qp_num, queue, listed: domain.listed })
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_modify_qp(qp: &Qp, attributes: &QpAttr, given: i32) -> i32 {
    qp.with(|pair| pair.modify(attributes, given, &qp.listed.connections))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_qp(qp: Box<Qp>) -> i32 {
    BY_PAIR.lock().unwrap().remove(&qp.qp_num);
    let pair = qp.queue.lock().pairs.remove(&qp.qp_num);
    fabric::withdraw(qp.qp_num);
    if let Some(pair) = pair {
        *pair.is_alive.write().unwrap() = false;
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_ece(qp: &Qp, out: Out<Ece>) -> i32 {
    let Some(options) = qp.listed.device.ece else { return libc::EOPNOTSUPP };
    answer(1, out, Some(Ece { vendor_id: VENDOR, options, comp_mask: 0 }))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_set_ece(qp: &Qp, ece: &mut Ece) -> i32 {
    qp.with(|pair| {
        ece.options &= qp.listed.device.ece.ok_or(libc::EOPNOTSUPP)?;
        require(ece.vendor_id == VENDOR && ece.comp_mask == 0, "the options are another vendor's")?;
        pair.has_ece = pair.state() <= state::INIT && ece.options != 0;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn mlx5dv_get_data_direct_sysfs_path(
    context: &Context,
    out: Out<[u8; 2]>,
    _: usize,
) -> i32 {
    out.write(*b"/\0");
    if context.listed.device.has_data_direct { 0 } else { libc::ENODEV }
}

extern "C" fn poll_cq(queue: &Arc<Queue>, room: i32, into: *mut MaybeUninit<Wc>) -> i32 {
    // SAFETY: the caller has this much room.
    queue.poll(unsafe { std::slice::from_raw_parts_mut(into, room as usize) }) as i32
}

/// # Safety
/// The list has `count` entries.
unsafe fn only_entry(list: *const Sge, count: i32) -> Result<Sge> {
    require((0..=1).contains(&count), "a request has too many entries")?;
    // SAFETY: as the caller says.
    let entry = if count == 1 { unsafe { *list } } else { Sge::default() };
    require(count == 0 || entry.length > 0, "some NICs take an entry of no bytes for 2 GiB")?;
    Ok(entry)
}

extern "C" fn post_send(qp: &Qp, first: *const SendWr, bad: Out<*const SendWr>) -> i32 {
    let next = bad.write(first);
    qp.with(|pair| {
        // SAFETY: a chain of requests, whose inline bytes can be read.
        unsafe {
            while let Some(work) = next.as_ref() {
                let local = only_entry(work.sg_list, work.num_sge)?;
                let is_inline = work.send_flags & SEND_INLINE != 0 && local.length > 0;
                let bytes = || std::slice::from_raw_parts(local.addr as _, local.length as usize);
                pair.post(work, local, is_inline.then(|| bytes().to_vec()))?;
                *next = work.next;
            }
        }
        Ok(())
    })
}

extern "C" fn post_recv(qp: &Qp, first: *const RecvWr, bad: Out<*const RecvWr>) -> i32 {
    let next = bad.write(first);
    qp.with(|pair| {
        // SAFETY: a chain of requests.
        unsafe {
            while let Some(work) = next.as_ref() {
                pair.post_receive(work.wr_id, only_entry(work.sg_list, work.num_sge)?)?;
                *next = work.next;
            }
        }
        Ok(())
    })
}
