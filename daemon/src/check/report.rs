//! The findings as text. Its length does not grow with the number of hosts, unless all of it is asked for.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::findings::{Findings, Pair, Problem, grouped, spread};

/// How many hosts a line names, and how many lines a table or a problem gets.
const NAMES: usize = 3;
const LINES: usize = 4;

pub fn text(findings: &Findings, all: bool) -> String {
    let (names, lines) = if all { (usize::MAX, usize::MAX) } else { (NAMES, LINES) };
    let writer = ReportWriter { findings, names, lines };
    let mut sections =
        vec![writer.hosts(), if all { writer.each_pair() } else { String::new() }, writer.speeds()];
    sections.extend(findings.hosts.iter().map(|(&problem, hosts)| writer.host_problem(problem, hosts)));
    let pairs = grouped(findings.pairs.iter().map(|(&pair, (problem, cause))| (*problem, (pair, &**cause))));
    sections.extend(pairs.into_iter().map(|(problem, pairs)| writer.pair_problem(problem, pairs)));
    let hosts = findings.names.len();
    let tried = format!(
        "{}, {} of {} timed",
        count(hosts, "host"),
        findings.speeds.len(),
        count(hosts * (hosts - 1) / 2, "pair")
    );
    sections.push(match findings.has_problems() {
        true => format!("Problems were found: {tried}.\n"),
        false if hosts == 1 => {
            "All is well on this one host. Name more with -H, to try the network.\n".into()
        }
        false => format!("All is well: {tried}.\n"),
    });
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

struct ReportWriter<'a> {
    findings: &'a Findings,
    names: usize,
    lines: usize,
}

impl ReportWriter<'_> {
    fn name(&self, hosts: &[usize]) -> String {
        let named: Vec<_> = hosts.iter().take(self.names).map(|&host| &*self.findings.names[host]).collect();
        match hosts.len() - named.len() {
            0 => named.join(", "),
            more => format!("{} and {more} more", named.join(", ")),
        }
    }

    /// The largest groups first. The hosts of those that get no line are returned apart.
    fn group_hosts<K: Ord>(
        &self,
        hosts: impl Iterator<Item = (K, usize)>,
    ) -> (Vec<(K, Vec<usize>)>, Vec<usize>) {
        let mut groups = Vec::from_iter(grouped(hosts));
        groups.sort_by_key(|(_, hosts)| (Reverse(hosts.len()), hosts[0]));
        let rest = groups.split_off(groups.len().min(self.lines));
        (groups, rest.into_iter().flat_map(|(_, hosts)| hosts).collect())
    }

    fn hosts(&self) -> String {
        let kinds = self.findings.facts.iter().map(|(&host, facts)| ((facts.fabric(), &*facts.card), host));
        let (mut groups, rest) = self.group_hosts(kinds);
        groups.extend((!rest.is_empty()).then_some((("others", ""), rest)));
        let row = |((fabric, card), hosts): ((&str, &str), Vec<usize>)| {
            [fabric.into(), card.into(), hosts.len().to_string(), self.name(&hosts)]
        };
        table(["fabric", "card", "hosts", ""], groups.into_iter().map(row))
    }

    fn each_pair(&self) -> String {
        let rows = self.findings.speeds.iter().map(|(&pair, speed)| {
            let [one, other] = [pair.0, pair.1].map(|host| self.name(&[host]));
            let (latency, bandwidth) = (speed.latency * 1e6, speed.bandwidth / 1e9);
            [
                one,
                other,
                self.findings.fabric_of(pair).into(),
                format!("{latency:.2}"),
                format!("{bandwidth:.2}"),
            ]
        });
        table(["host", "host", "fabric", "latency, µs", "bandwidth, GB/s"], rows)
    }

    fn speeds(&self) -> String {
        let show = |[least, median, most]: [f64; 3]| format!("{median:.2} ({least:.2} to {most:.2})");
        let rows = self.findings.by_fabric().into_iter().filter_map(|(fabric, pairs)| {
            let latency = spread(pairs.iter().map(|(_, speed)| speed.latency * 1e6))?;
            let bandwidth = spread(pairs.iter().map(|(_, speed)| speed.bandwidth / 1e9))?;
            Some([fabric.into(), pairs.len().to_string(), show(latency), show(bandwidth)])
        });
        table(["fabric", "pairs", "latency, µs", "bandwidth, GB/s"], rows)
    }

    fn host_problem(&self, problem: Problem, hosts: &BTreeMap<usize, String>) -> String {
        let (groups, rest) = self.group_hosts(hosts.iter().map(|(&host, cause)| (cause, host)));
        let mut lines: Vec<_> =
            groups.iter().map(|(cause, hosts)| format!("{}: {cause}", self.name(hosts))).collect();
        lines.extend((!rest.is_empty()).then(|| format!("also {}", self.name(&rest))));
        section(problem, count(hosts.len(), "host"), &lines)
    }

    /// Each line takes the host that is in the most of the remaining pairs, as that is the likely culprit.
    fn pair_problem(&self, problem: Problem, mut pairs: Vec<(Pair, &str)>) -> String {
        let (subject, mut lines) = (count(pairs.len(), "pair"), Vec::new());
        while lines.len() < self.lines {
            let ends = pairs.iter().flat_map(|&((one, other), _)| [(one, other), (other, one)]);
            let worst = grouped(ends).into_iter().max_by_key(|(host, others)| (others.len(), Reverse(*host)));
            let Some((host, others)) = worst else { break };
            let own: Vec<_> =
                pairs.extract_if(.., |((one, other), _)| host == *one || host == *other).collect();
            lines.push(format!("{} with {}: {}", self.name(&[host]), self.name(&others), own[0].1));
        }
        lines.extend((!pairs.is_empty()).then(|| format!("and {} more; --all lists them", pairs.len())));
        section(problem, subject, &lines)
    }
}

fn section(problem: Problem, subject: String, lines: &[String]) -> String {
    let (what, advice) = problem.describe();
    format!("{subject} {what}:\n    {}\n  {advice}\n", lines.join("\n    "))
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Empty if there are no rows.
fn table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned() + "\n"
    };
    if rows.len() > 1 { rows.iter().map(line).collect() } else { String::new() }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use outrigger_fabric::Address;

    use super::super::messages::{HostFacts, Speed};
    use super::*;

    /// Hosts with the same card, whose pairs are all equally fast.
    fn cluster(hosts: usize) -> Findings {
        let mut findings = Findings::new((0..hosts).map(|host| format!("n{host}")).collect());
        for host in 0..hosts {
            let facts = HostFacts {
                version: crate::link::version(),
                endpoint: Address { name: [0; 16], place: Vec::new(), network: Some("verbs on RoCE".into()) },
                address: Ipv4Addr::from(host as u32).into(),
                card: "mlx5_0 port 1".into(),
                unused_card: None,
                cores: 64,
                descriptors: None,
            };
            findings.facts.insert(host, facts);
            let speed = Speed { latency: 2e-6, bandwidth: 12e9, is_rdma: true };
            (0..host).for_each(|other| findings.note_speed((other, host), speed));
        }
        findings
    }

    fn change_pairs_of(findings: &mut Findings, host: usize, change: impl Fn(&mut Speed)) {
        let own = findings.speeds.iter_mut().filter(|((one, other), _)| host == *one || host == *other);
        own.for_each(|(_, speed)| change(speed));
    }

    #[test]
    fn hundreds_of_hosts_fit_a_screen_and_the_culprits_are_named() {
        let mut findings = cluster(200);
        change_pairs_of(&mut findings, 7, |speed| speed.bandwidth = 3e9);
        findings.speeds.get_mut(&(20, 30)).unwrap().latency = 9e-6;
        findings.speeds.get_mut(&(40, 50)).unwrap().is_rdma = false;
        for host in [8, 9] {
            let facts = findings.facts.get_mut(&host).unwrap();
            (facts.endpoint.network, facts.card) = (None, "eth0".into());
            facts.unused_card = (host == 9).then(|| "it is down".into());
            change_pairs_of(&mut findings, host, |speed| {
                *speed = Speed { latency: 2e-5, bandwidth: 1e9, is_rdma: false };
            });
        }
        findings.speeds.get_mut(&(40, 50)).unwrap().bandwidth = 1e9;
        findings.conclude();
        let text = text(&findings, false);
        for expected in [
            "verbs on RoCE  mlx5_0 port 1  198    n0, n1, n2 and 195 more\n",
            "verbs on RoCE  19502  2.00 (2.00 to 9.00)    12.00 (3.00 to 12.00)\n",
            "1 host can't use an RDMA card, and would use TCP:\n    n9: it is down\n",
            "for lack of their fabric:\n    n8: tcp, and not verbs on RoCE\n",
            "1 pair fell back to TCP, though both ends have a card:\n    n40 with n50: ",
            "198 pairs ran far slower than the others:\n",
            "    n7 with n0, n1, n2 and 194 more: 3.00 GB/s, where the median is 12.00\n",
            "    n20 with n30: 9.00 µs, where the median is 2.00\n",
        ] {
            assert!(text.contains(expected), "{expected:?} is not in:\n{text}");
        }
        assert!(text.lines().count() < 30, "{text}");
    }

    #[test]
    fn a_network_in_two_halves_fits_a_screen() {
        let mut findings = cluster(100);
        let across = (0..50).flat_map(|one| (50..100).map(move |other| (one, other)));
        findings.pairs.extend(across.map(|pair| (pair, (Problem::Connection, "no answer".into()))));
        let text = text(&findings, false);
        assert!(text.contains("2500 pairs can't connect") && text.contains("and 2300 more"), "{text}");
        assert!(text.lines().count() < 20, "{text}");
    }

    #[test]
    fn the_pairs_of_a_host_that_has_died_are_not_blamed() {
        let mut findings = cluster(3);
        findings.pairs.insert((0, 1), (Problem::Connection, "reset".into()));
        findings.blame_host(Problem::Lost, 1, "its probe has ended");
        findings.conclude();
        assert!(findings.has_problems() && findings.pairs.is_empty());
    }
}
