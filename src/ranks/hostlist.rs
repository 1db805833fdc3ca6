//! Slurm's lists of hosts, such as `node[01-03,07],login1`.

use super::tcp::MAX_RANKS;

/// `None` if it is malformed, or names more hosts than there can be ranks.
pub(super) fn expand(list: &str) -> Option<Vec<String>> {
    let (mut hosts, mut stems, mut rest) = (Vec::new(), vec![String::new()], list.trim());
    loop {
        let (text, after) = rest.split_at(rest.find([',', '[']).unwrap_or(rest.len()));
        stems.iter_mut().for_each(|stem| *stem += text);
        if let Some(after) = after.strip_prefix('[') {
            let (ranges, after) = after.split_once(']')?;
            let numbers = numbers(ranges, (MAX_RANKS as usize - hosts.len()) / stems.len())?;
            let each = |stem: &String| Vec::from_iter(numbers.iter().map(|n| format!("{stem}{n}")));
            (stems, rest) = (stems.iter().flat_map(each).collect(), after);
            continue;
        }
        hosts.append(&mut stems);
        match after.strip_prefix(',') {
            Some(_) if hosts.len() >= MAX_RANKS as usize => return None,
            Some(after) => (stems, rest) = (vec![String::new()], after),
            None => return (!hosts.contains(&String::new())).then_some(hosts),
        }
    }
}

/// Each number is as wide as the first of its range.
fn numbers(ranges: &str, most: usize) -> Option<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (width, range) = (first.len().min(20), first.parse::<u32>().ok()?..=last.parse().ok()?);
        if range.is_empty() || numbers.len() + (range.end() - range.start()) as usize >= most {
            return None;
        }
        numbers.extend(range.map(|number| format!("{number:0width$}")));
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use super::expand;

    #[test]
    fn ranges_keep_their_zeros_and_multiply() {
        assert_eq!(expand("n[08-10,3],login").unwrap(), ["n08", "n09", "n10", "n3", "login"]);
        assert_eq!(
            expand("r[1-2]n[1,4]-ib").unwrap(),
            ["r1n1-ib", "r1n4-ib", "r2n1-ib", "r2n4-ib"]
        );
    }

    #[test]
    fn a_malformed_or_endless_list_is_refused() {
        for list in ["", "a,", "n[", "n[]", "n[3-1]", "n[x]", "n[0-4000000000]", "n[1-999][1-999]"]
        {
            assert_eq!(expand(list), None, "{list}");
        }
    }
}
