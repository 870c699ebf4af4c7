//! The one-way latency between two endpoints of a fabric, each in a process that runs a duty cycle.
//!
//! `pingpong FABRIC BYTES ROUND-TRIPS` prints the mean in microseconds.

use std::io::{self, BufRead, Write};
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use clap::Parser;
use mio::{Events, Poll};
use outrigger_fabric::{Address, FIRST_TOKEN, FabricKind, Lane};

const WARM_UP: u32 = 100;

#[derive(Parser)]
struct Options {
    fabric: FabricKind,
    bytes: usize,
    round_trips: u32,
    #[arg(long, hide = true)]
    echo: bool,
}

/// Sends ours, and returns the other's.
fn trade(ours: &Address, to: &mut impl Write, from: &mut impl BufRead) -> io::Result<Address> {
    to.write_all(&postcard::to_stdvec_cobs(ours).map_err(io::Error::other)?)?;
    to.flush()?;
    let mut theirs = Vec::new();
    from.read_until(0, &mut theirs)?;
    postcard::from_bytes_cobs(&mut theirs).map_err(io::Error::other)
}

fn main() -> io::Result<()> {
    let Options { fabric, bytes, round_trips, echo } = Options::parse();
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(256));
    let (mut fabric, _) = fabric.open(Ipv4Addr::LOCALHOST.into(), poll.registry(), FIRST_TOKEN)?;
    let (ours, mut child) = (fabric.address(), None);
    let addresses = if echo {
        [trade(&ours, &mut io::stdout(), &mut io::stdin().lock())?, ours]
    } else {
        let mut other = Command::new(std::env::current_exe()?);
        other.args(std::env::args_os().skip(1)).arg("--echo").stdin(Stdio::piped()).stdout(Stdio::piped());
        let other = child.insert(other.spawn()?);
        let (mut to, from) = other.stdin.take().zip(other.stdout.take()).expect("both are piped");
        [ours.clone(), trade(&ours, &mut to, &mut io::BufReader::new(from))?]
    };
    let key = *blake3::hash(&[addresses[0].name, addresses[1].name].concat()).as_bytes();
    let peer = fabric.introduce(&addresses[usize::from(!echo)], &key)?;
    let (record, mut received, mut start) = (vec![0; bytes], 0, Instant::now());
    let mut owes = !echo;
    // The echo goes on until the other end has gone.
    while echo || received < WARM_UP + round_trips {
        if std::mem::take(&mut owes) {
            fabric.send(peer, Lane::Data, &[&record]);
        }
        fabric.flush();
        poll.poll(&mut events, Some(Duration::ZERO))?;
        events.iter().for_each(|event| fabric.notify(event));
        fabric.receive(Lane::Data, &mut |_, _| owes = true);
        fabric.receive(Lane::Control, &mut |_, _| {});
        if let Some((_, error)) = fabric.take_lost() {
            return if echo { Ok(()) } else { Err(error) };
        }
        received += u32::from(owes);
        if owes && received == WARM_UP {
            start = Instant::now();
        }
    }
    println!("{:.2}", start.elapsed().as_secs_f64() * 1e6 / f64::from(2 * round_trips));
    drop(fabric);
    child.map_or(Ok(()), |mut child| child.wait().map(drop))
}
