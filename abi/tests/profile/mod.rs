//! `mpiexec --profile` on the programs in this folder.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;
use std::thread;

use serde_json::{Value, json};

use crate::common::{PREFIX, output, scratch, tool};

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/profile").join(name)
}

static SCENES: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = scratch("profiled").join("scenes");
    output(
        tool("mpicc")
            .args(["-g", "-Wall", "-Werror", "-pthread", "-o"])
            .arg(&program)
            .arg(source("scenes.c")),
    );
    program
});

/// An empty folder for this test.
fn folder() -> PathBuf {
    scratch(&thread::current().name().unwrap().replace("::", "-"))
}

fn mpiexec(folder: &Path, flags: &str) -> Command {
    let mut command = tool("mpiexec");
    command.current_dir(folder).args(flags.split(' ')).args(["--bind-to", "none"]);
    command
}

fn listing(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

struct Profiled {
    status: Option<i32>,
    table: String,
    page: String,
    json: Value,
}

impl Profiled {
    fn read(folder: &Path, ended: Output) -> Profiled {
        let table = String::from_utf8(ended.stderr).unwrap();
        let read =
            |name| fs::read_to_string(folder.join(name)).unwrap_or_else(|error| panic!("{error}: {table}"));
        let (page, json) = (read("p.html"), serde_json::from_str(&read("p.json")).unwrap());
        Profiled { status: ended.status.code(), table, page, json }
    }

    fn of(flags: &str, scene: &[&str]) -> Profiled {
        let folder = folder();
        Profiled::read(
            &folder,
            mpiexec(&folder, flags).arg("--profile=p").arg(&*SCENES).args(scene).output().unwrap(),
        )
    }

    fn entry(&self, list: &str, field: &str, value: Value) -> &Value {
        let found = self.json[list].as_array().unwrap().iter().find(|entry| entry[field] == value);
        found.unwrap_or_else(|| panic!("{list} has no {field} {value}: {}", self.json[list]))
    }

    fn call(&self, name: &str) -> &Value {
        self.entry("calls", "call", name.into())
    }

    fn site(&self, file: &str, mark: &str) -> &Value {
        let site = self.entry("sites", "line", line(file, mark));
        assert!(site["file"].as_str().unwrap().ends_with(file), "{site}");
        site
    }
}

fn line(file: &str, mark: &str) -> Value {
    let text = fs::read_to_string(source(file)).unwrap();
    (1 + text.lines().position(|line| line.contains(&format!("@{mark}"))).unwrap()).into()
}

fn counts(entry: &Value) -> [u64; 2] {
    ["calls", "bytes"].map(|field| entry[field].as_u64().unwrap())
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn calls_bytes_pairs_and_routes_are_exact() {
    for nodes in [1, 2] {
        let profile = Profiled::of(&format!("-n 4 --nodes {nodes} --direct off"), &["traffic"]);
        let json = &profile.json;
        assert_eq!((profile.status, &json["endings"]), (Some(0), &json!([])), "{}", profile.table);
        assert_eq!([&json["format"], &json["version"]], [&json!("outrigger-profile"), &json!(1)]);
        for (call, expected) in [
            ("MPI_Send", [14, 10_000]),
            ("MPI_Recv", [10, 0]),
            ("MPI_Sendrecv", [4, 4 << 20]),
            ("MPI_Send_init", [4, 0]),
            ("MPI_Startall", [16, 120]),
            ("MPI_Pready_range", [4, 400]),
            ("MPI_Put", [4, 96]),
            ("MPI_Accumulate", [4, 32]),
            ("MPI_Allreduce", [4, 1600]),
            ("MPI_Bcast", [4, 77]),
            ("MPI_Alltoall_init", [4, 0]),
            ("MPI_Start", [8, 96]),
            ("MPI_Win_allocate", [4, 0]),
            ("MPI_File_write_at_all", [4, 36]),
            ("MPI_Finalize", [4, 0]),
        ] {
            assert_eq!(counts(profile.call(call)), expected, "{call} on {nodes} node(s)");
        }
        assert_eq!(counts(profile.site("scenes.c", "send")), [10, 10_000]);
        assert_eq!(counts(profile.site("scenes.c", "nowhere")), [4, 0]);
        assert_eq!(profile.site("scenes.c", "send")["function"], "traffic");

        let volume = |ranks: &[u64]| {
            let messages: u64 = ranks.iter().map(|rank| rank + 1 + 1 + 3 + 2 + 2).sum();
            let bytes: u64 = ranks.iter().map(|rank| (rank + 1) * 1000 + (1 << 20) + 30 + 100 + 32).sum();
            json!({"messages": messages, "bytes": bytes})
        };
        let pairs = json["pairs"].as_array().unwrap().iter().filter(|pair| pair["program"] != volume(&[]));
        assert_eq!(
            Vec::from_iter(pairs.map(|pair| json!([pair["from"], pair["to"], pair["program"]]))),
            [0, 1, 2, 3].map(|rank| json!([rank, (rank + 1) % 4, volume(&[rank])]))
        );
        let senders: [&[u64]; 3] =
            if nodes == 1 { [&[0, 1, 2, 3], &[], &[]] } else { [&[0, 2], &[], &[1, 3]] };
        let routes = ["shared_memory", "direct_lanes", "daemons"]
            .map(|route| json["routes"][route]["program"].clone());
        assert_eq!(routes, senders.map(volume));
        assert_eq!(json["routes"]["daemons"]["collectives"]["messages"] != 0, nodes == 2);
        assert_eq!(profile.table.contains("through the daemons"), nodes == 2, "{}", profile.table);
    }
}

#[test]
fn messages_on_a_direct_lane_show_as_such() {
    let profile = Profiled::of("-n 2 --nodes 2 --direct always", &["lane"]);
    assert_eq!(profile.json["routes"]["direct_lanes"]["program"], json!({"messages": 200, "bytes": 1600}));
    assert!(profile.table.contains("direct lanes: "), "{}", profile.table);
}

#[test]
fn a_late_sender_shows_as_waiting_and_a_long_message_as_moving() {
    for nodes in [1, 2] {
        let profile = Profiled::of(&format!("-n 2 --nodes {nodes}"), &["late"]);
        let (early, long) = (profile.site("scenes.c", "early"), profile.site("scenes.c", "long"));
        assert!(number(&early["seconds"]) >= 0.1 && number(&early["waiting_seconds"]) > 0.0, "{early}");
        assert!(number(&early["waiting_seconds"]) > number(&early["seconds"]) / 2.0, "{early}");
        assert!(number(&long["seconds"]) > 0.0 && long["waiting_seconds"] == 0.0, "{long}");
        assert_eq!(profile.call("MPI_Sendrecv")["slowest"]["rank"], 0);
        let [first, second] = [0, 1].map(|rank| &profile.json["blocks"][rank]);
        assert!(number(&first["mpi_seconds"]) >= 0.1 && number(&first["waiting_seconds"]) > 0.05, "{first}");
        assert!(number(&second["seconds"]) - number(&second["mpi_seconds"]) >= 0.1, "{second}");
        let [one, other] = [first, second].map(|it| number(&it["seconds"]) - number(&it["mpi_seconds"]));
        let imbalance = 1.0 - (one + other) / 2.0 / one.max(other);
        assert!((number(&profile.json["imbalance"]) - imbalance).abs() < 1e-6, "{}", profile.table);
    }
}

#[test]
fn polling_in_vain_shows_as_waiting() {
    let profile = Profiled::of("-n 1", &["in_vain"]);
    let probe = profile.call("MPI_Iprobe");
    assert!(probe["calls"] == 100 && number(&probe["waiting_seconds"]) > 0.0, "{probe}");
}

#[test]
fn the_ranks_of_a_dead_daemon_are_said_to_be_missing() {
    let profile = Profiled::of("-n 2 --nodes 2", &["lost_node"]);
    assert_eq!(counts(profile.call("MPI_Sendrecv")), [1, 2]);
    assert!(profile.table.contains("the profile lacks 1 rank,"), "{}", profile.table);
}

fn check_ending(profile: &Profiled, status: i32, first: &str, second: &str) {
    let Profiled { table, json, .. } = profile;
    assert_eq!(profile.status, Some(status), "{table}");
    assert_eq!(counts(profile.call("MPI_Send")), [1, 11]);
    assert_eq!(counts(profile.site("scenes.c", "stuck"))[0], 1);
    let inside =
        format!("rank 1 {second}, in MPI_Sendrecv at scenes.c:{} in ending", line("scenes.c", "stuck"));
    for text in [table, &profile.page] {
        assert!(text.contains(&format!("rank 0 {first}")) && text.contains(&inside), "{table}");
    }
    assert!(number(&json["blocks"][1]["mpi_seconds"]) > 0.0 && json["total"]["ranks"] == 2, "{json}");
}

#[test]
fn ranks_that_are_killed_or_abort_are_covered() {
    for nodes in [1, 2] {
        let (flags, ended) = (format!("-n 2 --nodes {nodes}"), "was ended with the job");
        check_ending(
            &Profiled::of(&flags, &["ending", "kill"]),
            137,
            "was killed by signal 9 (SIGKILL)",
            ended,
        );
        check_ending(&Profiled::of(&flags, &["ending", "abort"]), 5, "aborted the job with code 5", ended);
    }
}

#[test]
fn a_job_that_times_out_is_covered() {
    for nodes in [1, 2] {
        let folder = folder();
        let mut job = mpiexec(&folder, &format!("-n 2 --nodes {nodes} --profile=p --timeout 600"));
        job.arg(&*SCENES).args(["ending", "never"]).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut job = job.spawn().unwrap();
        BufReader::new(job.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        // The timer's own signal, once the job is stuck.
        output(Command::new("sh").args(["-c", &format!("kill -ALRM {}", job.id())]));
        let killed = "was killed by signal 15 (SIGTERM)";
        check_ending(&Profiled::read(&folder, job.wait_with_output().unwrap()), 124, killed, killed);
    }
}

#[test]
fn threads_lose_no_call_and_a_forked_child_adds_none() {
    for nodes in [1, 2] {
        let profile = Profiled::of(&format!("-n 2 --nodes {nodes}"), &["threads"]);
        assert_eq!(profile.status, Some(0), "{}", profile.table);
        assert_eq!(
            [profile.call("MPI_Sendrecv"), profile.call("MPI_Finalize")].map(counts),
            [[480, 480], [2, 0]]
        );
        assert_eq!(profile.json["sites"].as_array().unwrap().len(), 2);
        assert!(number(&profile.json["total"]["mpi_seconds"]) <= number(&profile.json["total"]["seconds"]));
    }
}

#[test]
fn a_rank_that_scribbles_on_its_counts_spoils_no_others() {
    let profile = Profiled::of("-n 2", &["scribble"]);
    assert_eq!((profile.status, counts(profile.call("MPI_Send"))), (Some(0), [1, 13]), "{}", profile.table);
    assert!(profile.table.lines().count() < 40, "{}", profile.table);
}

#[test]
fn names_from_the_program_stay_text() {
    let Profiled { table, page, json, .. } = Profiled::of("-n 1", &["named", "</title><script>\x1b[2J\n"]);
    assert!(json["command"].as_str().unwrap().ends_with("named </title><script>\x1b[2J\n"));
    assert!(table.contains("<img src=x>\"&\u{fffd}[2J.c:3 in named") && !table.contains('\x1b'), "{table}");
    assert!(page.contains("&lt;img src=x&gt;&quot;&amp;") && page.contains("&lt;/title&gt;&lt;script&gt;"));
    assert!(
        page.matches("<script").count() == 1
            && ["<img", "<link", "url(", "http:"].iter().all(|it| !page.contains(it))
    );
}

#[test]
fn more_than_256_ranks_are_summed_by_blocks() {
    let json = Profiled::of("-n 257 --nodes 2", &["ring"]).json;
    assert_eq!([&json["ranks_per_block"], &json["total"]["ranks"]], [2, 257]);
    let blocks = json["blocks"].as_array().unwrap();
    assert_eq!(
        (blocks.len(), &blocks[128]["first_rank"], &blocks[128]["ranks"]),
        (129, &json!(256), &json!(1))
    );
    let pairs = json["pairs"].as_array().unwrap().iter().filter(|pair| pair["program"]["bytes"] != 0);
    let pairs = Vec::from_iter(pairs.map(|pair| json!([pair["from"], pair["to"], pair["program"]["bytes"]])));
    let expected = (0..257).map(|rank| json!([rank & !1, ((rank + 1) % 257) & !1, 2]));
    assert_eq!(pairs, Vec::from_iter(expected));
}

#[test]
fn programs_that_a_wrapper_runs_in_turn_add_up() {
    let folder = folder();
    let mut job = mpiexec(&folder, "-n 2 --profile=p");
    let profile = Profiled::read(
        &folder,
        job.args(["sh", "-c", "\"$0\" ring; \"$0\" ring"]).arg(&*SCENES).output().unwrap(),
    );
    assert_eq!((counts(profile.call("MPI_Sendrecv")), &profile.json["total"]["ranks"]), ([4, 8], &json!(2)));
}

#[test]
fn each_abi_shows_the_programs_lines_past_its_own_profiler() {
    for (world, library, variants) in [
        ("0x101", "libmpi_abi.so.1", 1),
        ("0x44000000", "mpich/libmpi.so.12", 3),
        ("ompi_mpi_comm_world", "openmpi/libmpi.so.40", 1),
    ] {
        let (folder, mut cc) = (folder(), Command::new("cc"));
        cc.current_dir(&folder).args(["-g", &format!("-DWORLD={world}"), &format!("-DVARIANTS={variants}")]);
        output(cc.arg(source("wrapped.c")).arg(PREFIX.join("lib").join(library)));
        let ended = mpiexec(&folder, "-n 2 --profile=p").arg("./a.out").output().unwrap();
        assert_eq!(ended.stdout, b"10\n10\n", "{ended:?}");
        let profile = Profiled::read(&folder, ended);
        assert_eq!(["first", "second"].map(|mark| counts(profile.site("wrapped.c", mark))), [[10, 0]; 2]);
        assert_eq!(counts(profile.call("MPI_Barrier")), [20, 0]);
    }
}

#[test]
fn fortran_shows_the_programs_lines() {
    let folder = folder();
    output(tool("mpifort").current_dir(&folder).arg("-g").arg(source("forms.f90")));
    let profile =
        Profiled::read(&folder, mpiexec(&folder, "-n 2 --profile=p").arg("./a.out").output().unwrap());
    let sites = ["older", "whole", "section"].map(|mark| counts(profile.site("forms.f90", mark)));
    assert_eq!(sites, [[6, 48], [6, 96], [6, 48]]);
}

#[test]
fn only_an_earlier_profile_that_is_named_is_replaced() {
    let folder = folder();
    fs::write(folder.join("scenes-profile.json"), "mine").unwrap();
    for flags in ["-n 1", "-n 1 --profile", "-n 1 -profile", "-n 2 --profile=scenes-profile-2.html"] {
        output(mpiexec(&folder, flags).arg(&*SCENES).arg("ring"));
    }
    let stems =
        ["scenes-profile-2.html", "scenes-profile-2.json", "scenes-profile-3.html", "scenes-profile-3.json"];
    assert_eq!(listing(&folder), [&stems[..], &["scenes-profile.json"]].concat());
    assert_eq!(fs::read_to_string(folder.join("scenes-profile.json")).unwrap(), "mine");
    assert!(fs::read_to_string(folder.join(stems[0])).unwrap().contains("2 ranks on 1 node"));
}

#[test]
fn a_bad_path_is_refused_before_the_job_starts() {
    let folder = folder();
    fs::write(folder.join("mine.json"), "{}").unwrap();
    for (path, cause) in [
        ("mine.html", "'mine.json': it exists, and is no profile"),
        ("no/such", "'no/such.html': No such file or directory"),
        (".", "'.': it names a directory"),
    ] {
        let ended =
            mpiexec(&folder, &format!("-n 1 --profile={path}")).args(["touch", "started"]).output().unwrap();
        let said = String::from_utf8_lossy(&ended.stderr);
        assert!(!ended.status.success() && said.contains(cause), "{said}");
        assert_eq!(listing(&folder), ["mine.json"]);
    }
}

#[test]
fn a_profile_whose_path_the_job_has_taken_goes_elsewhere() {
    let folder = folder();
    let mut job = mpiexec(&folder, "-n 1 --profile=p");
    let ended = job.args(["sh", "-c", "echo mine >p.json; \"$0\" ring"]).arg(&*SCENES).output().unwrap();
    let said = String::from_utf8_lossy(&ended.stderr);
    assert!(
        ended.status.success() && said.contains("written to sh-profile.html and sh-profile.json"),
        "{said}"
    );
    assert_eq!(listing(&folder), ["p.json", "sh-profile.html", "sh-profile.json"]);
    assert_eq!(fs::read_to_string(folder.join("p.json")).unwrap(), "mine\n");
}
