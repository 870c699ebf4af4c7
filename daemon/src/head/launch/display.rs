//! What `mpiexec` tells of a job's layout when it is asked to.
//!
//! As with other launchers, the allocation and the maps go to standard output, and the bindings to standard error.

use std::io::{self, BufWriter, Write};

use outrigger_proto::{Node, Proc};

use super::binding::{Binding, describe};
use super::layout::Layout;
use crate::log::complain;
use crate::options::RunOptions;
use crate::os::{self, Machine};

/// Takes each node's binding.
pub fn show(layout: &Layout, bindings: &[Binding], here: &Machine, options: &RunOptions) -> io::Result<()> {
    let (wanted, mut out) = (&options.output, BufWriter::new(io::stdout()));
    if wanted.display_allocation {
        writeln!(out, "Allocation")?;
        let own = layout.pool.is_empty().then(|| (os::host_name(), here.cores.len() as u32));
        for (host, slots) in layout.pool.iter().chain(&own) {
            writeln!(out, "  {host} slots={slots}")?;
        }
    }
    if !(wanted.display_map || wanted.print_rank_map || wanted.report_bindings) {
        return out.flush();
    }
    let (placement, places) = (&layout.placement, layout.places());
    let ranks_on = |node| placement.procs_on(Node(node)).map(|proc| placement.rank_of(Proc(proc)));
    if wanted.display_map {
        let programs: Vec<_> = options.parts().map(|part| part.command[0].display()).collect();
        writeln!(out, "Map")?;
        for ((node, place), binding) in (0..).zip(&places).zip(bindings) {
            writeln!(out, "  {place}")?;
            for (rank, cpus) in ranks_on(node).zip(binding.ranks.iter()) {
                let program = &programs[layout.ends.partition_point(|&end| end <= rank)];
                writeln!(out, "    rank {rank}: {program}, {}", describe(cpus))?;
            }
        }
    }
    for (node, (host, _)) in
        (0..).zip(&layout.hosts).filter(|&(node, _)| wanted.print_rank_map && ranks_on(node).len() > 0)
    {
        writeln!(out, "({host}:{})", Vec::from_iter(ranks_on(node).map(|rank| rank.to_string())).join(","))?;
    }
    out.flush()?;
    if wanted.report_bindings {
        for (rank, proc) in placement.by_rank().enumerate() {
            let node = placement.node_of(proc);
            let cpus = &bindings[node.0 as usize].ranks[(proc.0 - placement.procs_on(node).start) as usize];
            complain(format_args!("rank {rank} on {} is {}", places[node.0 as usize], describe(cpus)));
        }
        for (place, binding) in places.iter().zip(bindings) {
            complain(format_args!("the daemon on {place} is {}", describe(&binding.daemon)));
        }
    }
    Ok(())
}
