//! Hosts that are network namespaces, joined by a router that can drop their packets. It needs root.
//!
//! The router is a namespace too, and the head runs there. None has a name or a way out, so all
//! vanish with the job.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{self, Command, Stdio};

use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::plan::{Far, Plan, Way};
use crate::referee::Result;

/// Runs a command in the namespace that the folder has under a host's name.
const REMOTE_SHELL: &str = r#"sh -c 'exec nsenter --net="$CHAOS_HOSTS/$0" sh -c "exec $*"'"#;

pub struct Network {
    _hosts: Vec<File>,
}

fn address(node: u32) -> String {
    format!("10.0.{node}.2")
}

/// Moves this thread, and so what it starts, into a new namespace.
fn leave_namespace() -> Result<File> {
    // SAFETY: the table of descriptors stays shared.
    unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?;
    Ok(File::open("/proc/thread-self/ns/net")?)
}

fn script(command: &mut Command, text: &str) -> Result<()> {
    let mut child =
        command.arg("-").stdin(Stdio::piped()).spawn().map_err(|error| format!("{command:?}: {error}"))?;
    child.stdin.take().expect("it is piped").write_all(text.as_bytes())?;
    if child.wait()?.success() { Ok(()) } else { Err(format!("{command:?} has refused:\n{text}").into()) }
}

impl Network {
    /// Leaves the calling thread on the router, and has `mpiexec` put each node on a host.
    pub fn enter(plan: &Plan, folder: &Path, mpiexec: &mut Command) -> Result<Network> {
        let hosts = (0..plan.nodes).map(|_| leave_namespace()).collect::<Result<Vec<_>>>()?;
        leave_namespace()?;
        fs::write("/proc/sys/net/ipv4/ip_forward", "1")?;
        for (node, host) in (0..).zip(&hosts) {
            let (path, own, router) = (folder.join(address(node)), address(node), format!("10.0.{node}.1"));
            symlink(format!("/proc/{}/fd/{}", process::id(), host.as_raw_fd()), &path)?;
            let wire = format!("link add node{node} up type veth peer name wire netns {}", path.display());
            script(
                Command::new("ip").arg("-batch"),
                &format!("{wire}\naddress add {router}/24 dev node{node}\n"),
            )?;
            script(
                Command::new("nsenter").arg(format!("--net={}", path.display())).args(["ip", "-batch"]),
                &format!(
                    "link set lo up\nlink set wire up\naddress add {own}/24 dev wire\nroute add default via {router}\n"
                ),
            )?;
        }
        let slots = Vec::from_iter(
            (0..plan.nodes).map(|node| format!("{}:{}", address(node), plan.ranks_on(node).len())),
        );
        mpiexec.args(["--host", &slots.join(","), "--remote-shell", REMOTE_SHELL]).env("CHAOS_HOSTS", folder);
        Ok(Network { _hosts: hosts })
    }

    pub fn cut(&self, node: u32, far: Far, way: Way) -> Result<()> {
        let mut text = String::from("add table inet chaos\n");
        for (own, other, at_head, applies) in [
            ("iifname", "oifname", "input", way != Way::In),
            ("oifname", "iifname", "output", way != Way::Out),
        ] {
            let hooks = match far {
                Far::Node(peer) => vec![("forward", format!("{other} node{peer}"))],
                Far::Head => vec![(at_head, String::new())],
                Far::Everyone => vec![("forward", String::new()), (at_head, String::new())],
            };
            for (hook, peer) in hooks.into_iter().filter(|_| applies) {
                text +=
                    &format!("add chain inet chaos on_{hook} {{ type filter hook {hook} priority 0; }}\n");
                text += &format!("add rule inet chaos on_{hook} {own} node{node} {peer} drop\n");
            }
        }
        script(Command::new("nft").arg("-f"), &text)
    }

    pub fn heal(&self) -> Result<()> {
        script(Command::new("nft").arg("-f"), "add table inet chaos\ndelete table inet chaos\n")
    }
}
