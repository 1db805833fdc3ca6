//! `nica2a`: the NICs are cut into planes and those into groups, each with an all-to-all.

use super::{Copies, Endpoint, endpoints, labelled, memory_kind, rank_cells, rank_starts};
use crate::compat::transferbench::bench::Bench;
use crate::compat::transferbench::presets::choices::memory_name;
use crate::compat::transferbench::presets::matrix::{Row, with_totals};
use crate::compat::transferbench::table::{Table, rate_cell};
use crate::error::{Error, Result};
use crate::plan::presets::rings::stride_order;

const MAX_TRANSFERS: usize = 1 << 20;

fn strided<T: Copy>(items: &[T], stride: usize) -> Vec<T> {
    stride_order(items.len(), stride).into_iter().map(|at| items[at]).collect()
}

pub(in super::super) fn run(bench: &Bench, bytes: u64) -> Result<()> {
    let kind = memory_kind(bench, "USE_CPU_MEM", "MEM_TYPE", 0)?;
    let (all, copies) = (endpoints(bench, kind)?, Copies::read(bench, "USE_RDMA_READ", bytes)?);
    let planes = bench.divisor("NUM_PLANES", 1, all.len())?;
    let plane_size = all.len() / planes;
    let groups_in_plane = bench.divisor("NUM_GROUPS", 1, plane_size)?;
    let group_size = plane_size / groups_in_plane;
    let plane_stride = bench.stride("PLANE_STRIDE", all.len())?;
    let group_stride = bench.stride("GROUP_STRIDE", plane_size)?;
    let includes_self = bench.variables.switch("A2A_LOCAL", false)?;
    let in_full = bench.variables.switch("SHOW_DETAILS", false)?;
    bench.introduce(Some("NIC A2A"))?;
    if all.len() * group_size > MAX_TRANSFERS {
        let cause = format!("over the limit of {MAX_TRANSFERS} transfers: raise NUM_GROUPS");
        return Err(Error::input(cause));
    }

    let mut groups = Vec::new();
    for plane in strided(&all, plane_stride).chunks(plane_size) {
        groups.extend(strided(plane, group_stride).chunks(group_size).map(<[_]>::to_vec));
    }
    groups.iter_mut().for_each(|group| group.sort_by_key(|member| (member.rank(), member.nic)));
    let cells = (0..group_size).flat_map(|from| (0..group_size).map(move |to| (from, to)));
    let cells: Vec<_> = cells.filter(|(from, to)| includes_self || from != to).collect();
    let mut transfers = Vec::new();
    for group in &groups {
        transfers.extend(cells.iter().map(|&(from, to)| copies.between(group[from], group[to])));
    }
    bench.print(format!(
        "NIC All-To-All benchmark\n========================\n[{bytes} bytes per Transfer] \
         [Total Transfers: {}] [MemType:{}] [NIC QueuePairs:{}] [#Ranks:{}]\n\
         Running {groups_in_plane} parallel a2a group(s) each of {group_size} devices.  All numbers \
         in GB/s:\n{} total NICs (rank-major) split into {planes} plane(s) of {plane_size} NICs \
         (PLANE_STRIDE={plane_stride}).\nEach plane split into {groups_in_plane} group(s) of \
         {group_size} NICs (GROUP_STRIDE={group_stride}).\n{}\n",
        transfers.len(),
        memory_name(kind),
        copies.queue_pairs,
        bench.cluster.ranks(),
        all.len(),
        breakdown(&groups, groups_in_plane, cells.len())
    ))?;
    let measured = bench.measure(transfers, in_full)?;

    let rates = measured.rates();
    for (number, (group, rates)) in groups.iter().zip(rates.chunks(cells.len())).enumerate() {
        let mut rows = vec![vec![None; group_size]; group_size];
        cells.iter().zip(rates).for_each(|(&(from, to), &rate)| rows[from][to] = Some(rate));
        bench.print(format!(
            "\n--- NIC AllToAll Plane {:02} Group {:02} ({group_size} NICs) ---\n{}",
            number / groups_in_plane,
            number % groups_in_plane,
            table(group, with_totals(rows), copies).render(bench.options.style)
        ))?;
    }
    bench.print(format!("\n{}", measured.total_line()))
}

fn breakdown(groups: &[Vec<Endpoint>], groups_in_plane: usize, transfers: usize) -> String {
    let mut text = String::from("[Plane / Group breakdown]\n");
    for (number, plane) in groups.chunks(groups_in_plane).enumerate() {
        text += &format!("Plane {number:02} ({} NICs):\n", plane.len() * plane[0].len());
        for (number, group) in plane.iter().enumerate() {
            text +=
                &format!("  Group {number:02} ({} NICs): -> {transfers} transfers\n", group.len());
            for of_rank in group.chunk_by(|a, b| a.rank() == b.rank()) {
                let names: Vec<_> = of_rank.iter().map(|member| member.name).collect();
                text += &format!("    Rank {:02}: {}\n", of_rank[0].rank(), names.join(", "));
            }
        }
    }
    text
}

fn table(group: &[Endpoint], rows: Vec<Row>, copies: Copies) -> Table {
    let (starts, ranks, size) = (rank_starts(group), rank_cells(group), group.len());
    let barred = starts.iter().copied().chain(size..=size + 2).map(|at| at + 3);
    let mut table = Table::with_bars([0, 2].into_iter().chain(barred));
    table.rule();
    table.row(labelled([" Mem Device ", "", ""], ranks.clone()));
    table.row(labelled([""; 3], group.iter().map(|member| member.memory_cell())));
    table.rule();
    let names = group.iter().map(|member| member.name_cell());
    let headings = names.chain([" STotal ", " Actual "].map(String::from));
    table.row(labelled(["", "", copies.corner()], headings));
    for (at, row) in rows.into_iter().enumerate() {
        if at == size || starts.contains(&at) {
            table.rule();
        }
        let cells = row.into_iter().map(rate_cell);
        table.row(match group.get(at) {
            Some(member) => {
                labelled([&ranks[at], &member.memory_cell(), &member.name_cell()], cells)
            }
            None => labelled(["", "", " RTotal "], cells),
        });
    }
    table.rule();
    table
}
