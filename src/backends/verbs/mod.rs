//! RDMA through libibverbs.
