//! Stands in for `libnvidia-ml.so.1` beside the stand-in GPUs. The variable `NVML_STANDIN` holds a
//! JSON list with a [`Card`] for each. What is not here, busmark must take as unknown.

#![allow(non_snake_case)]

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::Deserialize;

const SUCCESS: u32 = 0;
const NOT_SUPPORTED: u32 = 3;
const INSUFFICIENT_SIZE: u32 = 7;
const ARGUMENT_VERSION_MISMATCH: u32 = 25;
const NVLINKS: u32 = 18;
const REMOTE_IS_SWITCH: u32 = 2;
const FABRIC_COMPLETED: u8 = 3;
const VALUE_IS_U32: u32 = 1;
const VALUE_IS_U64: u32 = 3;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Card {
    /// `Stand-in` unless given.
    name: Option<String>,
    /// How many of its NVLinks are up.
    nvlinks: u32,
    /// nvml.h gives Blackwell other counters than the GPUs before it, and links twice as fast.
    blackwell: bool,
    /// A field that counts one more at every reading.
    rising_field: Option<u32>,
    /// Whether each of its links to a Grace CPU is up.
    c2c_links: Vec<bool>,
    /// The health mask of the fabric that it has registered with.
    fabric_health: Option<u32>,
    throttle_reasons: u64,
    /// Whether asking for those never returns.
    is_stuck: bool,
    /// Whether one more row of its memory is remapped at every reading.
    remaps_rows: bool,
}

impl Card {
    /// The type and the value of a field, by its number in nvml.h.
    fn field(&self, field: u32, link: u32) -> Option<(u32, u64)> {
        static READINGS: AtomicU64 = AtomicU64::new(0);
        let counter = || match self.rising_field == Some(field) {
            true => (VALUE_IS_U64, READINGS.fetch_add(1, Ordering::Relaxed)),
            false => (VALUE_IS_U64, 0),
        };
        let c2c_is_up = self.c2c_links.get(link as usize);
        match field {
            90 => Some((VALUE_IS_U32, if self.blackwell { 50_000 } else { 25_000 })),
            // The KiB of data sent and received.
            138 | 139 => (link < self.nvlinks).then(|| (VALUE_IS_U64, u64::from(field + link))),
            161..=163 if !self.blackwell => Some(counter()),
            208 | 211 | 213..=215 | 221 if self.blackwell => Some(counter()),
            170 => c2c_is_up.map(|_| (VALUE_IS_U32, self.c2c_links.len() as u64)),
            171 => c2c_is_up.map(|&up| (VALUE_IS_U32, up.into())),
            172 => c2c_is_up.filter(|&&up| up).map(|_| (VALUE_IS_U32, 44_712)),
            231..=233 => c2c_is_up.map(|_| counter()),
            _ => None,
        }
    }
}

static CARDS: LazyLock<Vec<Card>> = LazyLock::new(|| {
    let text = std::env::var("NVML_STANDIN").expect("NVML_STANDIN is set");
    serde_json::from_str(&text).expect("NVML_STANDIN lists the cards")
});

/// A card's number plus one, which is also its bus.
type Device = usize;

#[repr(C)]
struct PciInfo {
    legacy_id: [u8; 16],
    domain: u32,
    bus: u32,
    device: u32,
    ids: [u32; 2],
    bus_id: [u8; 32],
}

#[repr(C)]
struct FieldValue {
    field: u32,
    scope: u32,
    times: [i64; 2],
    value_type: u32,
    status: u32,
    value: u64,
}

/// `nvmlGpuFabricInfo_v2_t`.
#[repr(C)]
struct FabricInfo {
    version: u32,
    cluster: [u8; 16],
    status: u32,
    clique: u32,
    state: u8,
    health_mask: u32,
}

fn text(out: *mut u8, room: u32, text: &str) -> u32 {
    if text.len() >= room as usize {
        return INSUFFICIENT_SIZE;
    }
    // SAFETY: the caller has room for the text and its zero.
    unsafe { out.copy_from(format!("{text}\0").as_ptr(), text.len() + 1) };
    SUCCESS
}

fn answer<T>(out: &mut T, value: T) -> u32 {
    *out = value;
    SUCCESS
}

fn terminated<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|i| text.as_bytes().get(i).copied().unwrap_or(0))
}

macro_rules! exports {
    ($($name:ident($($argument:ident: $kind:ty),*) $body:block)*) => {
        $(#[unsafe(no_mangle)] extern "C" fn $name($($argument: $kind),*) -> u32 $body)*
    };
}

exports! {
    nvmlInit_v2() {
        // SAFETY: the name ends in a zero. The real library loads it too, and goes on without it.
        unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY) };
        SUCCESS
    }
    nvmlShutdown() { SUCCESS }
    nvmlDeviceGetTemperature(_device: Device, _sensor: u32, out: &mut u32) { answer(out, 40) }
    nvmlDeviceGetPowerUsage(_device: Device, milliwatts: &mut u32) { answer(milliwatts, 350_000) }
    nvmlDeviceGetRemappedRows(
        device: Device, corrected: &mut u32, uncorrected: &mut u32, pending: &mut u32, failed: &mut u32
    ) {
        static ROWS: AtomicU64 = AtomicU64::new(0);
        let rows = CARDS[device - 1].remaps_rows.then(|| ROWS.fetch_add(1, Ordering::Relaxed));
        (*corrected, *uncorrected, *pending, *failed) = (rows.unwrap_or(0) as u32, 0, 0, 0);
        SUCCESS
    }
    nvmlDeviceGetCount_v2(out: &mut u32) { answer(out, CARDS.len() as u32) }
    nvmlDeviceGetHandleByIndex_v2(index: u32, out: &mut Device) { answer(out, index as usize + 1) }
    nvmlDeviceGetName(device: Device, out: *mut u8, room: u32) {
        text(out, room, CARDS[device - 1].name.as_deref().unwrap_or("Stand-in"))
    }
    nvmlDeviceGetSerial(device: Device, out: *mut u8, room: u32) { text(out, room, &format!("165000000000{device}")) }
    nvmlDeviceGetUUID(device: Device, out: *mut u8, room: u32) {
        text(out, room, &format!("GPU-{device:08x}-5ad0-4000-8000-000000000000"))
    }
    nvmlDeviceGetGpuFabricInfoV(device: Device, out: &mut FabricInfo) {
        let Some(health_mask) = CARDS[device - 1].fabric_health else { return NOT_SUPPORTED };
        if out.version != size_of::<FabricInfo>() as u32 | 2 << 24 {
            return ARGUMENT_VERSION_MISMATCH;
        }
        (out.state, out.status, out.health_mask) = (FABRIC_COMPLETED, SUCCESS, health_mask);
        SUCCESS
    }
    nvmlDeviceGetPciInfo_v3(device: Device, out: &mut PciInfo) {
        let bus_id = terminated(&format!("00005AD0:{device:02X}:00.0"));
        answer(out, PciInfo { legacy_id: [0; 16], domain: 0x5AD0, bus: device as u32, device: 0, ids: [0; 2], bus_id })
    }
    nvmlDeviceGetCurrentClocksEventReasons(device: Device, out: &mut u64) {
        if CARDS[device - 1].is_stuck {
            std::thread::sleep(std::time::Duration::MAX);
        }
        answer(out, CARDS[device - 1].throttle_reasons)
    }
    nvmlDeviceGetNvLinkState(device: Device, link: u32, out: &mut u32) {
        if link < NVLINKS { answer(out, (link < CARDS[device - 1].nvlinks).into()) } else { NOT_SUPPORTED }
    }
    nvmlDeviceGetNvLinkRemoteDeviceType(_device: Device, _link: u32, out: &mut u32) { answer(out, REMOTE_IS_SWITCH) }
    nvmlDeviceGetFieldValues(device: Device, count: i32, values: *mut FieldValue) {
        // SAFETY: the caller passes this many.
        for value in unsafe { std::slice::from_raw_parts_mut(values, count as usize) } {
            let known = CARDS[device - 1].field(value.field, value.scope);
            value.status = if known.is_some() { SUCCESS } else { NOT_SUPPORTED };
            (value.value_type, value.value) = known.unwrap_or_default();
        }
        SUCCESS
    }
}
