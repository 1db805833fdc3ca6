//! Stands in for `libnvidia-ml.so.1` beside the stand-in GPUs. The variable `NVML_STANDIN` holds a
//! JSON list with a [`Card`] for each. What is not here, busmark must take as unknown.

#![allow(non_snake_case)]

use std::sync::LazyLock;

use serde::Deserialize;

const SUCCESS: u32 = 0;
const NOT_SUPPORTED: u32 = 3;
const NVLINKS: u32 = 18;
const REMOTE_IS_SWITCH: u32 = 2;
const FIELD_NVLINK_SPEED: u32 = 90;
const VALUE_IS_U32: u32 = 1;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Card {
    /// How many of its NVLinks are up.
    nvlinks: u32,
    throttle_reasons: u64,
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
    nvmlInit_v2() { SUCCESS }
    nvmlShutdown() { SUCCESS }
    nvmlDeviceGetCount_v2(out: &mut u32) { answer(out, CARDS.len() as u32) }
    nvmlDeviceGetHandleByIndex_v2(index: u32, out: &mut Device) { answer(out, index as usize + 1) }
    nvmlDeviceGetName(_device: Device, out: &mut [u8; 16], _room: u32) { answer(out, terminated("Stand-in")) }
    nvmlDeviceGetPciInfo_v3(device: Device, out: &mut PciInfo) {
        let bus_id = terminated(&format!("00005AD0:{device:02X}:00.0"));
        answer(out, PciInfo { legacy_id: [0; 16], domain: 0x5AD0, bus: device as u32, device: 0, ids: [0; 2], bus_id })
    }
    nvmlDeviceGetCurrentClocksEventReasons(device: Device, out: &mut u64) { answer(out, CARDS[device - 1].throttle_reasons) }
    nvmlDeviceGetNvLinkState(device: Device, link: u32, out: &mut u32) {
        if link < NVLINKS { answer(out, (link < CARDS[device - 1].nvlinks).into()) } else { NOT_SUPPORTED }
    }
    nvmlDeviceGetNvLinkRemoteDeviceType(_device: Device, _link: u32, out: &mut u32) { answer(out, REMOTE_IS_SWITCH) }
    nvmlDeviceGetFieldValues(_device: Device, count: i32, values: *mut FieldValue) {
        // SAFETY: the caller passes this many.
        for value in unsafe { std::slice::from_raw_parts_mut(values, count as usize) } {
            value.status = if value.field == FIELD_NVLINK_SPEED { SUCCESS } else { NOT_SUPPORTED };
            (value.value_type, value.value) = (VALUE_IS_U32, 25_000);
        }
        SUCCESS
    }
}
