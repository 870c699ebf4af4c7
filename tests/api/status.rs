//! What `outrigger status` shows of a job. Rank 0 plays the user who asks.

use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use outrigger::window::LockMode;
use outrigger::{Info, Window, scope};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::job::ranks;
use crate::support::{LARGE, await_cue, await_revoke, give_cue, kill, receive};

fn status(flags: &[&str]) -> String {
    let output =
        Command::new(env!("CARGO_BIN_EXE_test-launcher")).arg("status").args(flags).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Our job, as soon as its ranks are in these states.
pub fn job_in(states: &[&str]) -> Value {
    loop {
        let picture: Value = serde_json::from_str(&status(&["--json"])).unwrap();
        let ranks = picture["jobs"][0]["ranks"].as_array().into_iter().flatten();
        if ranks.map(|rank| rank["state"].as_str().unwrap()).eq(states.iter().copied()) {
            return picture["jobs"][0].clone();
        }
    }
}

fn wait_of(job: &Value, rank: usize) -> &Value {
    &job["ranks"][rank]["waits"][0]["operations"][0]
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

#[test]
fn a_stuck_job_shows_who_waits_in_what_for_whom_and_since_when() {
    ranks(4).run(|world| {
        let comm = world.dup()?;
        comm.set_name("halo\n\x1b");
        let start = now().floor();
        world.barrier()?;
        if world.rank() == 0 {
            let job = loop {
                let job = job_in(&["running", "waiting", "waiting", "waiting"]);
                if (1..4).all(|rank| wait_of(&job, rank)["what"] != "barrier")
                    && wait_of(&job, 2)["peers"] == "0-1"
                {
                    break job;
                }
            };
            let receive =
                json!({"what": "receive", "on": "halo\n\x1b", "peers": "0", "any_peer": false, "tag": 7});
            assert_eq!(*wait_of(&job, 1), receive);
            assert_eq!(wait_of(&job, 3)["what"], "comm_agree");
            let since = |job: &Value| job["ranks"][1]["waits"][0]["since"].as_f64().unwrap();
            assert!((start..now()).contains(&since(&job)));
            assert_eq!(since(&job), since(&job_in(&["running", "waiting", "waiting", "waiting"])));
            let site = &job["ranks"][1]["waits"][0]["site"];
            match option_env!("CARGO_PROFILE_DEV_DEBUG") {
                Some("false") => assert!(site["function"].as_str().unwrap().starts_with("api::"), "{site}"),
                _ => assert!(site["file"].as_str().unwrap().ends_with("api/support.rs"), "{site}"),
            }
            let line = r" in receive (tag 7) on halo\n\u{1b} for rank 0, called from ";
            while !status(&[]).lines().any(|text| text.contains("rank 1 has waited") && text.contains(line)) {
            }
            comm.send(&0usize, 1, 7)?;
        } else if world.rank() == 1 {
            receive(&comm, 0, 7)?;
        }
        world.agree(1)?.into_result()?;
        Ok(())
    });
}

#[test]
fn a_rank_that_waits_for_a_lock_or_is_stopped_is_shown_so() {
    ranks(3).run(|world| {
        let window = Window::allocate(world, 8, 1, &Info::new())?;
        window.set_name("grid");
        if world.rank() == 0 {
            window.lock(0, LockMode::Exclusive)?;
            window.put(&1u64, (0, 0))?;
            window.flush(0)?;
            give_cue("locked");
            give_cue("idle");
            let job = job_in(&["running", "waiting", "running"]);
            assert_eq!([&wait_of(&job, 1)["on"], &wait_of(&job, 1)["peers"]], ["grid", "0"], "{job}");
            let idler = Pid::from_raw(job["ranks"][2]["pid"].as_i64().unwrap() as i32).unwrap();
            kill_process(idler, Signal::STOP)?;
            job_in(&["running", "waiting", "stopped"]);
            kill_process(idler, Signal::CONT)?;
            window.unlock(0)?;
            give_cue("seen");
        } else if world.rank() == 1 {
            await_cue("locked");
            window.lock(0, LockMode::Exclusive)?;
            window.put(&2u64, (0, 0))?;
            window.unlock(0)?;
        } else {
            await_cue("idle");
            await_cue("seen");
        }
        Ok(window.free()?)
    });
}

#[test]
fn objects_pending_operations_deaths_revokes_and_traffic_are_counted() {
    ranks(3).losing(1).run(|world| {
        let (revoked, window) = (world.dup()?, Window::allocate(world, 8, 1, &Info::new())?);
        world.broadcast(&mut vec![1u8; LARGE], 0)?;
        kill(world, 1);
        if world.rank() == 2 {
            let mut room = 0u8;
            scope(|scope| {
                let request = world.irecv(scope, &mut room, 0, 5)?;
                give_cue("posted");
                revoked.revoke();
                await_cue("seen");
                request.wait()
            })?;
        } else {
            await_cue("posted");
            await_revoke(&revoked);
            let job = job_in(&["running", "dead", "running"]);
            assert_eq!([&job["size"], &job["deaths"], &job["revokes"]], [3, 1, 1]);
            assert!(job["ranks"][1]["end"].as_str().unwrap().contains("SIGKILL"));
            let rank = &job["ranks"][2];
            assert_eq!([&rank["communicators"], &rank["windows"], &rank["pending"]["count"]], [3, 1, 1]);
            assert_eq!(rank["pending"]["operations"][0]["tag"], 5);
            let moved = |node: &Value| {
                node["local_bytes"].as_u64().unwrap() + node["sent"]["bytes"].as_u64().unwrap()
            };
            let moved: u64 = job["nodes"].as_array().unwrap().iter().map(moved).sum();
            assert!((2 * LARGE..3 * LARGE).contains(&(moved as usize)), "{job}");
            let metric = format!("outrigger_deaths_total{{id={}}} 1\n", job["id"]);
            assert!(status(&["--prometheus"]).contains(&metric));
            give_cue("seen");
            world.send(&0u8, 2, 5)?;
        }
        drop(window);
        Ok(())
    });
}

#[test]
fn a_rank_that_has_finalized_is_shown_so() {
    ranks(2).run_bare(|| {
        let world = outrigger::init()?;
        let rank = world.rank();
        world.finalize()?;
        if rank == 0 {
            await_cue("finalized");
            assert_eq!(job_in(&["finished", "finished"])["ranks"][1]["end"], "has finalized MPI");
            give_cue("seen");
        } else {
            give_cue("finalized");
            await_cue("seen");
        }
        Ok(())
    });
}
