//! One opened GPU: its context and its kernels.

use std::collections::HashMap;
use std::ffi::{CString, c_int};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use super::driver::{
    Api, Code, Device, Driver, ECC_UNCORRECTABLE, Handle, PEER_ACCESS_ALREADY_ENABLED,
};
use super::programs;
use crate::error::{Error, Result};
use crate::system::{Gpu, Vendor};

static STUCK_CARDS: AtomicUsize = AtomicUsize::new(0);

pub(super) fn stuck_cards() -> usize {
    STUCK_CARDS.load(Ordering::Relaxed)
}

/// Whether some GPU never finished its work. The vendor's exit handlers would wait for it.
pub(crate) fn any_card_is_stuck() -> bool {
    stuck_cards() > 0
}

fn name_for_watchdog(gpu: &Gpu) {
    crate::watchdog::set_device(format_args!("GPU {} at {}", gpu.ordinal, gpu.pci_address));
}

pub(super) struct Card {
    pub driver: &'static Driver,
    pub gpu: Gpu,
    pub timeout: Duration,
    pub ticks_per_second: f64,
    /// Set once a launch was seen to block, as under a debugger: a gate would then never open.
    pub launches_block: AtomicBool,
    device: Device,
    functions: Mutex<HashMap<String, Handle>>,
    /// On AMD, the one module that has every kernel.
    code_object: OnceLock<Result<Handle>>,
    stuck: AtomicBool,
    had_uncorrectable_error: AtomicBool,
}

impl Card {
    pub(super) fn open(gpu: &Gpu, timeout: Duration) -> Result<Self> {
        let driver = Driver::get().map_err(Error::failed)?;
        name_for_watchdog(gpu);
        let id = driver.device_id(gpu.ordinal)?;
        let doing = format!("opening GPU {} at {}", gpu.ordinal, gpu.pci_address);
        let context = driver.query(&doing, |context| driver.dialect.open(id, context))?;
        Ok(Self {
            driver,
            gpu: gpu.clone(),
            timeout,
            ticks_per_second: driver.dialect.ticks_per_second(driver, id),
            launches_block: AtomicBool::new(false),
            device: Device { id, context },
            functions: Mutex::default(),
            code_object: OnceLock::new(),
            stuck: AtomicBool::new(false),
            had_uncorrectable_error: AtomicBool::new(false),
        })
    }

    /// Makes this the thread's current device, and a call on it.
    pub(super) fn call(&self, doing: &str, call: impl FnOnce(&Api) -> Code) -> Result<()> {
        if self.stuck.load(Ordering::Relaxed) {
            let address = &self.gpu.pci_address;
            return Err(Error::failed(format!("the GPU at {address} is stuck in earlier work")));
        }
        name_for_watchdog(&self.gpu);
        self.check("selecting the GPU", self.driver.dialect.make_current(self.device))?;
        self.check(doing, call(&self.driver.api))
    }

    /// Makes this the thread's current device, for another library.
    pub(super) fn select(&self) -> Result<()> {
        self.call("", |_| 0)
    }

    pub(super) fn device_id(&self) -> c_int {
        self.device.id
    }

    /// How long a kernel waits for another. Giving up before the host does leaves the card usable.
    pub(super) fn patience_ticks(&self) -> u64 {
        (self.timeout.as_secs_f64().min(10.0) / 2.0 * self.ticks_per_second) as u64
    }

    fn check(&self, doing: &str, code: Code) -> Result<()> {
        if code == ECC_UNCORRECTABLE {
            self.had_uncorrectable_error.store(true, Ordering::Relaxed);
        }
        self.driver.check(doing, code)
    }

    pub(super) fn had_uncorrectable_error(&self) -> bool {
        self.had_uncorrectable_error.load(Ordering::Relaxed)
    }

    /// Makes a call that writes one value through a pointer.
    pub(super) fn query<T: Default>(
        &self,
        doing: &str,
        call: impl FnOnce(&Api, &mut T) -> Code,
    ) -> Result<T> {
        let mut value = T::default();
        self.call(doing, |api| call(api, &mut value)).map(|()| value)
    }

    /// From here on every call fails at once, and so nothing is freed: freeing would wait.
    pub(super) fn give_up(&self) {
        if !self.stuck.swap(true, Ordering::Relaxed) {
            STUCK_CARDS.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub(super) fn attribute(&self, attribute: c_int) -> u32 {
        self.driver.attribute(self.device.id, attribute)
    }

    pub(super) fn free_bytes(&self) -> Result<u64> {
        // SAFETY: it writes two `size_t`.
        let free = self.query("asking for free memory", |api, free| unsafe {
            (api.memory_info)(free, &mut 0)
        });
        free.map(|free| free as u64)
    }

    /// Lets this GPU's kernels and copy engines reach `peer`'s memory directly.
    pub(super) fn enable_peer(&self, peer: &Self) -> Result<()> {
        let doing =
            format!("enabling access from {} to {}", self.gpu.pci_address, peer.gpu.pci_address);
        self.call(&doing, |_| match self.driver.dialect.enable_peer(peer.device) {
            PEER_ACCESS_ALREADY_ENABLED => 0,
            code => code,
        })
    }

    pub(super) fn disable_peer(&self, peer: &Self) -> Result<()> {
        self.call("disabling peer access", |_| self.driver.dialect.disable_peer(peer.device))
    }

    /// Loads a kernel on first use. Loading waits for the GPU, so never do it behind a gate.
    pub(super) fn function(&self, name: &str) -> Result<Handle> {
        let mut functions =
            self.functions.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        if let Some(&function) = functions.get(name) {
            return Ok(function);
        }
        let missing =
            || Error::failed(format!("there is no kernel {name} for {}", self.gpu.architecture));
        let symbol = CString::new(name).map_err(|_| missing())?;
        let doing = format!("loading kernel {name}");
        let load = |image: &[u8]| {
            // SAFETY: a complete image. CUDA copies it, and a code object is static.
            self.query(&doing, |api, m| unsafe { (api.load_module)(m, image.as_ptr().cast()) })
        };
        let module = match self.gpu.vendor {
            Vendor::Nvidia => load(programs::ptx_module(name).ok_or_else(missing)?.as_bytes())?,
            Vendor::Amd => {
                let image = programs::code_object(&self.gpu.architecture).ok_or_else(missing)?;
                self.code_object.get_or_init(|| load(image)).clone()?
            }
        };
        // SAFETY: the module just loaded, which is never unloaded.
        let function =
            self.query(&doing, |api, f| unsafe { (api.function)(f, module, symbol.as_ptr()) })?;
        functions.insert(name.into(), function);
        Ok(function)
    }
}
