//! Tests of RDMA. They are ignored without libibverbs' header, or the guest with soft-RoCE.

mod header;
mod input;
mod soft_roce;

use libtest_mimic::Arguments;

fn main() {
    let all = [header::all(), input::all(), soft_roce::all()];
    libtest_mimic::run(&Arguments::from_args(), all.into_iter().flatten().collect()).exit();
}
