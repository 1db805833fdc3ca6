//! A check as CSV: a row for each path of each node.

use crate::render::csv;
use crate::report::Report;
use crate::report::load::saved_word;

pub(in crate::render) fn csv(report: &Report) -> String {
    let header =
        "host,path,kind,verdict,gb_per_s,limit_gb_per_s,floor_gb_per_s,share_of_siblings,cause";
    let mut rows = vec![header.split(',').map(String::from).collect::<Vec<_>>()];
    if let Some(check) = &report.check {
        let own = check.paths.iter().filter(|path| {
            check
                .nodes
                .first()
                .is_none_or(|first| first.paths.iter().all(|own| own.name != path.name))
        });
        let others =
            check.nodes.iter().flat_map(|node| node.paths.iter().map(|path| (&node.host, path)));
        for (host, path) in others.chain(own.map(|path| (&report.host, path))) {
            let words = [host, &path.name, &saved_word(path.kind), path.verdict.name()];
            let limit = path.limit.as_ref().map(|limit| limit.gb_per_s);
            let numbers = [path.gb_per_s, limit, path.floor_gb_per_s, path.share_of_siblings];
            let numbers = numbers.map(csv::number);
            let cause = csv::text(path.cause.as_deref().unwrap_or_default());
            rows.push(words.map(csv::text).into_iter().chain(numbers).chain([cause]).collect());
        }
    }
    csv::write(rows.into_iter())
}
