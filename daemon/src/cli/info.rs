//! `outrigger info`: this host's fabrics and devices, and which of them a job would use.

use std::io::{self, Write};
use std::net::Ipv4Addr;

use outrigger_fabric::{FabricKind, Selection};

/// Writes the report. Returns false if the fabric that is `asked` for can't be used.
pub fn write(asked: FabricKind, out: &mut dyn Write) -> io::Result<bool> {
    let host = Ipv4Addr::LOCALHOST.into();
    writeln!(out, "{:6} usable    on any IP network", FabricKind::Tcp)?;
    for kind in [FabricKind::Verbs, FabricKind::Ofi] {
        for device in kind.devices(host) {
            match device {
                Ok(details) => writeln!(out, "{kind:6} usable    {details}")?,
                Err(error) => writeln!(out, "{kind:6} unusable  {error}")?,
            }
        }
    }
    let choice = match asked.probe(host) {
        Ok(Selection::Tcp) => "tcp, as asked".into(),
        Ok(Selection::NoCard) => "tcp, since no RDMA card is up".into(),
        Ok(Selection::Fallback(cause)) => format!("tcp, since {cause}"),
        Ok(Selection::Device { kind, details }) if kind == asked => format!("{kind} ({details}), as asked"),
        Ok(Selection::Device { kind, details }) => format!("{kind} ({details}), and tcp to nodes without it"),
        Err(_) => {
            writeln!(out, "\nA job on several nodes would fail: it asks for {asked}.")?;
            return Ok(false);
        }
    };
    writeln!(out, "\nBetween nodes, a job would use {choice}.").map(|()| true)
}
