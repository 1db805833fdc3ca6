//! What became of a request, in words.

use bytemuck::{Pod, Zeroable};

use super::abi::*;

#[repr(transparent)]
#[derive(Clone, Copy, Zeroable)]
pub(crate) struct Completion(ibv_wc);

impl Completion {
    /// Room for one poll.
    pub(crate) fn buffer() -> [Self; 16] {
        Zeroable::zeroed()
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.wr_id
    }

    /// Of a receive that an announced write used up.
    pub(super) fn immediate(&self) -> u32 {
        u32::from_be(self.0.imm_data)
    }

    pub(crate) fn verdict(&self) -> Verdict {
        Verdict { status: self.0.status, vendor_code: self.0.vendor_err }
    }
}

/// Zeros are success.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Verdict {
    status: u32,
    vendor_code: u32,
}

impl Verdict {
    #[inline]
    pub(crate) fn failure(self) -> Option<String> {
        (self.status != IBV_WC_SUCCESS).then(|| self.explain())
    }

    pub(crate) fn is_unanswered(self) -> bool {
        matches!(self.status, IBV_WC_RETRY_EXC_ERR | IBV_WC_RESP_TIMEOUT_ERR)
    }

    #[cold]
    fn explain(self) -> String {
        let Self { status, vendor_code } = self;
        let words = match status {
            _ if self.is_unanswered() => {
                "the other end never answered: it is gone, a link is down, or the network drops \
                 these packets (check routes, the GID, the MTU of every hop, and that the ports' \
                 rails meet)"
            }
            IBV_WC_RNR_RETRY_EXC_ERR => "the other end never had a receive ready",
            IBV_WC_LOC_PROT_ERR | IBV_WC_LOC_ACCESS_ERR => {
                "this end's NIC could not reach its own buffer (check the IOMMU and ACS with \
                 `busmark doctor`)"
            }
            IBV_WC_REM_ACCESS_ERR => "the other end denied access to its buffer",
            IBV_WC_REM_OP_ERR => {
                "the other end's NIC could not reach its buffer (check the IOMMU and ACS there \
                 with `busmark doctor`)"
            }
            IBV_WC_REM_INV_REQ_ERR => {
                "the other end refused the request as invalid: too long, or not permitted"
            }
            IBV_WC_LOC_LEN_ERR => "the message was longer than its buffer or the port allows",
            IBV_WC_LOC_QP_OP_ERR => "this end's NIC refused the request as malformed",
            IBV_WC_WR_FLUSH_ERR => "the connection had already failed, and dropped the request",
            IBV_WC_BAD_RESP_ERR => "the other end's answer did not fit the request",
            IBV_WC_REM_ABORT_ERR => "the other end abandoned the request",
            IBV_WC_FATAL_ERR | IBV_WC_GENERAL_ERR => "this end's NIC failed; see the kernel's log",
            _ => "the NIC reported an error that reliable connections should not have",
        };
        format!("{words} (completion status {status}, vendor code {vendor_code:#x})")
    }
}
