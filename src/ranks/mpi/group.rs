//! MPI's blocking collectives, on a part of the ranks.

use std::ffi::c_int;

use libloading::os::unix as dl;

use super::Mpi;
use super::calls::named;
use super::library::{Abi, Handle, address_of, symbol};
use crate::error::{Error, Result};
use crate::integrity::operands::{ElementType, Reduction};
use crate::plan::collective::{Case, Collective};
use crate::watchdog::Call;

type Buffer = *mut u8;
type Reduce = unsafe extern "C" fn(Buffer, Buffer, c_int, Handle, Handle, Handle) -> c_int;
type Exchange = unsafe extern "C" fn(Buffer, c_int, Handle, Buffer, c_int, Handle, Handle) -> c_int;
type ExchangeWithRoot =
    unsafe extern "C" fn(Buffer, c_int, Handle, Buffer, c_int, Handle, c_int, Handle) -> c_int;
type SendReceive = unsafe extern "C" fn(
    Buffer,
    c_int,
    Handle,
    c_int,
    c_int,
    Buffer,
    c_int,
    Handle,
    c_int,
    c_int,
    Handle,
    usize,
) -> c_int;

/// By [`Collective`].
static CALLS: [Call; 9] = [
    named("MPI_Allreduce"),
    named("MPI_Allgather"),
    named("MPI_Reduce_scatter_block"),
    named("MPI_Alltoall"),
    named("MPI_Bcast"),
    named("MPI_Reduce"),
    named("MPI_Gather"),
    named("MPI_Scatter"),
    named("MPI_Sendrecv"),
];
static SPLIT: Call = named("MPI_Comm_split");

/// Open MPI's object, MPICH's handle and the standard's.
type Constant = (&'static str, Handle, Handle);

const TYPES: [(ElementType, Constant); 8] = [
    (ElementType::I8, ("ompi_mpi_int8_t", 0x4c00_0137, 0x240)),
    (ElementType::U8, ("ompi_mpi_uint8_t", 0x4c00_013b, 0x241)),
    (ElementType::I32, ("ompi_mpi_int32_t", 0x4c00_0439, 0x250)),
    (ElementType::U32, ("ompi_mpi_uint32_t", 0x4c00_043d, 0x251)),
    (ElementType::I64, ("ompi_mpi_int64_t", 0x4c00_083a, 0x258)),
    (ElementType::U64, ("ompi_mpi_uint64_t", 0x4c00_083e, 0x259)),
    (ElementType::F32, ("ompi_mpi_float", 0x4c00_040a, 0x210)),
    (ElementType::F64, ("ompi_mpi_double", 0x4c00_080b, 0x214)),
];
const OPERATIONS: [(Reduction, Constant); 4] = [
    (Reduction::Sum, ("ompi_mpi_op_sum", 0x5800_0003, 0x21)),
    (Reduction::Product, ("ompi_mpi_op_prod", 0x5800_0004, 0x24)),
    (Reduction::Max, ("ompi_mpi_op_max", 0x5800_0001, 0x23)),
    (Reduction::Min, ("ompi_mpi_op_min", 0x5800_0002, 0x22)),
];

/// A communicator, which lasts until MPI ends.
pub(crate) struct Group {
    mpi: &'static Mpi,
    communicator: Handle,
    types: Vec<(ElementType, Handle)>,
    operations: Vec<(Reduction, Handle)>,
    all_reduce: Reduce,
    all_gather: Exchange,
    reduce_scatter: Reduce,
    all_to_all: Exchange,
    broadcast: unsafe extern "C" fn(Buffer, c_int, Handle, c_int, Handle) -> c_int,
    reduce: unsafe extern "C" fn(Buffer, Buffer, c_int, Handle, Handle, c_int, Handle) -> c_int,
    gather: ExchangeWithRoot,
    scatter: ExchangeWithRoot,
    send_receive: SendReceive,
}

impl Mpi {
    /// All ranks call it together.
    pub(crate) fn split(&'static self, group: u32, rank: u32) -> Result<Group> {
        let (process, library) = (dl::Library::this(), self.library);
        let lacks = |name: &str| Error::unavailable(format!("{} lacks {name}", library.path));
        let handle = |(object, mpich, standard): Constant| match library.abi {
            Abi::OpenMpi => address_of(&process, object).ok_or_else(|| lacks(object)),
            Abi::Mpich => Ok(mpich),
            Abi::Standard => Ok(standard),
        };
        macro_rules! function {
            ($call:expr) => {
                // SAFETY: each has the standard's signature, and the library stays loaded.
                unsafe { symbol(&process, $call.name) }.ok_or_else(|| lacks($call.name))?
            };
        }
        let split: unsafe extern "C" fn(Handle, c_int, c_int, *mut Handle) -> c_int =
            function!(SPLIT);
        let mut communicator = 0;
        // SAFETY: it writes one handle.
        self.call(&SPLIT, || unsafe {
            split(library.world, group as _, rank as _, &mut communicator)
        })?;
        Ok(Group {
            mpi: self,
            communicator,
            types: Result::from_iter(TYPES.map(|(name, constant)| Ok((name, handle(constant)?))))?,
            operations: Result::from_iter(
                OPERATIONS.map(|(name, constant)| Ok((name, handle(constant)?))),
            )?,
            all_reduce: function!(CALLS[Collective::AllReduce as usize]),
            all_gather: function!(CALLS[Collective::AllGather as usize]),
            reduce_scatter: function!(CALLS[Collective::ReduceScatter as usize]),
            all_to_all: function!(CALLS[Collective::AllToAll as usize]),
            broadcast: function!(CALLS[Collective::Broadcast as usize]),
            reduce: function!(CALLS[Collective::Reduce as usize]),
            gather: function!(CALLS[Collective::Gather as usize]),
            scatter: function!(CALLS[Collective::Scatter as usize]),
            send_receive: function!(CALLS[Collective::SendReceive as usize]),
        })
    }
}

impl Group {
    /// # Safety
    /// The buffers are the send buffer and the receive buffer of this rank in `case`.
    pub(crate) unsafe fn run(
        &self,
        case: &Case,
        rank: u32,
        [send, receive]: [Buffer; 2],
    ) -> Result<()> {
        let (library, group, root) = (self.mpi.library, self.communicator, case.root as c_int);
        let known = self.types.iter().find(|(element, _)| *element == case.element);
        let bytes = case.count * case.element.bytes();
        // The types that MPI lacks are only moved.
        let (count, kind) =
            known.map_or((bytes as c_int, library.byte), |&(_, kind)| (case.count as c_int, kind));
        let operation =
            self.operations.iter().find(|(reduction, _)| Some(*reduction) == case.reduction);
        let operation = operation.map_or(0, |&(_, handle)| handle);
        let in_place = std::ptr::without_provenance_mut(if library.abi == Abi::Mpich {
            usize::MAX
        } else {
            1
        });
        let is_in_place = case.is_in_place && (rank == case.root || !case.collective.has_root());
        let (from, to) = if is_in_place { (in_place, in_place) } else { (send, receive) };
        let [previous, next] = case.neighbours(rank).map(|rank| rank as c_int);
        // SAFETY: the caller vouches for the buffers.
        let call = || unsafe {
            match case.collective {
                Collective::AllReduce => {
                    (self.all_reduce)(from, receive, count, kind, operation, group)
                }
                Collective::AllGather => {
                    (self.all_gather)(from, count, kind, receive, count, kind, group)
                }
                Collective::ReduceScatter => {
                    (self.reduce_scatter)(from, receive, count, kind, operation, group)
                }
                Collective::AllToAll => {
                    (self.all_to_all)(send, count, kind, receive, count, kind, group)
                }
                Collective::Broadcast => (self.broadcast)(receive, count, kind, root, group),
                Collective::Reduce => {
                    let result = if rank == case.root { receive } else { std::ptr::null_mut() };
                    (self.reduce)(from, result, count, kind, operation, root, group)
                }
                Collective::Gather => {
                    (self.gather)(from, count, kind, receive, count, kind, root, group)
                }
                Collective::Scatter => {
                    (self.scatter)(send, count, kind, to, count, kind, root, group)
                }
                Collective::SendReceive => (self.send_receive)(
                    send,
                    count,
                    kind,
                    next,
                    0,
                    receive,
                    count,
                    kind,
                    previous,
                    0,
                    group,
                    library.status_ignore,
                ),
            }
        };
        self.mpi.call(&CALLS[case.collective as usize], call).map(drop)
    }
}
